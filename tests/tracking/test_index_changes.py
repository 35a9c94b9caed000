"""What the cache does when git replaces the index or moves HEAD, in the rare cases."""

import os
import random
import shutil

import psutil
import pytest

from tests.support import oracle
from tests.support.hunt import HUNT, longer
from tests.support.processes import stopped
from tests.support.sandbox import spy_on_git, write
from worktreed.git.index import TrackedPaths
from worktreed.git.index_file import IndexMap, UnsupportedIndex
from worktreed.tracking import held_index
from worktreed.tracking.held_index import HeldIndexes, IndexVersion, index_stamp

LONG_AGO = (10**18, 10**18)


@pytest.fixture
def client(box):
    return box.serve(partial_files=0)


async def mapped(file):
    await (index := IndexMap("sha1")).load(file.fileno())
    return index


def open_indexes(process):
    return [file.path for file in process.open_files() if "/index" in file.path]


@pytest.mark.anyio
@pytest.mark.parametrize("version", [2, 4])
async def test_comparing_by_blocks_finds_what_parsing_both_indexes_finds(box, repo, version):
    rng, path = random.Random(f"{version}{HUNT}"), repo / ".git/index"
    blobs = [box.git(repo, "hash-object", "-w", write(repo / "f", text)) for text in "ab"]
    box.git(repo, "update-index", f"--index-version={version}")
    old_file = open(path, "rb")  # noqa: SIM115
    index = await mapped(old_file)
    for step in range(longer(25)):
        lines = []
        for _ in range(rng.randint(1, 4)):
            first, mode = rng.randrange(3000), rng.choice(["0", "100644", "100644"])
            run = range(first, first + rng.choice([1, 1, 2, 64, 200, 1500]))
            lines += [f"{mode} {rng.choice(blobs)}\td{n // 90:02}/{n:04}\n" for n in run]
        changes = write(box.root / "changes", "".join(lines))
        script = f"git update-index --index-info < {changes}; git write-tree"
        box.run("sh", "-c", script, cwd=repo)
        with old_file:
            file = open(path, "rb")  # noqa: SIM115
            before = set(index.starting_at(old_file.fileno(), b""))
            index, lost, gained = index.compare(old_file.fileno(), file.fileno())
        whole, old_file = await mapped(file), file
        after = list(whole.starting_at(file.fileno(), b""))
        assert (lost, gained) == (before - set(after), set(after) - before), step
        assert list(index.starting_at(file.fileno(), b"")) == after, step
        assert index.build_excerpt([], [b"d05/x"]) == whole.build_excerpt([], [b"d05/x"]), step
    old_file.close()


def test_a_commit_lists_no_files_and_reads_no_configuration(box, repo):
    calls = box.root / "calls"
    spy_on_git(box, before=f'[ -z "$GIT_NO_LAZY_FETCH" ] || echo "$*" >> {calls}')
    (repo / "untracked").mkdir()
    client = box.serve(partial_files=0)
    client.warm(repo)
    for number in range(2):
        calls.write_text("")
        box.git(repo, "switch", "-qc", f"branch{number}")
        box.commit(repo, f"new{number}")
        assert client.warm(repo)["dirtyCount"] == 0
    assert not {"ls-files", "config", "check-ignore"} & set(calls.read_text().split())


def test_an_index_that_is_rewritten_in_place_and_then_replaced(box, repo):
    index, saved = repo / ".git/index", box.root / "saved"
    shutil.copy(index, saved)
    box.git(repo, "update-index", "--chmod=+x", "f")
    daemon, client = box.start_daemon(partial_files=0), box.connect()
    assert client.warm(repo)["dirtyCount"] == 1
    with stopped(daemon):
        times = index.stat().st_atime_ns, index.stat().st_mtime_ns
        shutil.copyfile(saved, index)
        os.utime(index, ns=times)
        saved.rename(index)
        index.touch()
    assert client.precheck(repo)["dirtyCount"] == 0


@pytest.mark.parametrize("newer", [True, False])
def test_an_index_whose_time_alone_changes_what_git_trusts(box, repo, client, newer):
    index, copy = repo / ".git/index", box.root / "copy"
    box.git(repo, "config", "core.trustCtime", "false")
    os.utime(repo / "f", ns=LONG_AGO)
    box.git(repo, "update-index", "--refresh")
    os.utime(write(repo / "f", "two\n"), ns=LONG_AGO)
    shutil.copy(index, copy)
    os.utime(index if newer else copy, ns=LONG_AGO)
    assert client.warm(repo)["dirtyCount"] == newer
    copy.rename(index)
    assert client.precheck(repo)["dirtyCount"] == box.git(repo, "diff-files").count("\t") != newer


def test_attributes_that_only_the_index_has(box, repo, client):
    os.utime(write(repo / "f", "one\r\n"), ns=LONG_AGO)
    blob = box.git(repo, "hash-object", "-w", write(box.root / "rules", "f text\n"))
    box.git(repo, "update-index", "--cacheinfo", f"100644,{box.git(repo, 'rev-parse', ':f')},f")
    assert client.warm(repo)["dirtyCount"] == 1
    box.git(repo, "update-index", "--add", "--cacheinfo", f"100644,{blob},.gitattributes")
    assert client.precheck(repo)["dirtyCount"] == 1 == oracle.precheck(box, repo)["dirtyCount"]


@pytest.mark.parametrize("call", ["status", "diff-tree"])
def test_the_index_changes_during_the_read(box, repo, call):
    armed = box.root / "armed"
    unstage = f"env -u GIT_INDEX_FILE git -C {repo} rm -q --cached f"
    hook = f'case "$*" in *" {call} "*) ! rm {armed} 2>/dev/null || {unstage};; esac'
    spy_on_git(box, before=hook)
    daemon, client = box.start_daemon(partial_files=0), box.connect()
    client.warm(repo)
    with stopped(daemon):
        box.commit(repo, "new")
        armed.touch()
    assert client.precheck(repo)["dirtyCount"] == 2


def test_a_removed_worktrees_index_is_closed(box, repo):
    box.git(repo, "worktree", "add", "-q", linked := box.root / "linked")
    daemon, client = box.start_daemon(partial_files=0), box.connect()
    client.warm(linked)
    descriptors = f"/proc/{daemon.pid}/fd"

    def held():
        targets = (os.path.realpath(f"{descriptors}/{fd}") for fd in os.listdir(descriptors))
        return [target for target in targets if "/worktrees/linked/index" in target]

    assert len(held()) == 1
    box.git(repo, "worktree", "remove", linked)
    client.call("daemon.settle")
    assert not held()


@pytest.mark.anyio
async def test_few_indexes_are_held_and_none_for_long(repo, monkeypatch):
    path, held = repo / ".git/index", HeldIndexes()
    with open(path, "rb") as file:
        index = await mapped(file)
    versions = [
        IndexVersion(index, index_stamp(path.stat()), TrackedPaths(), n) for n in range(300)
    ]
    for version in versions:
        held.hold(version, str(path))
    held.release_quiet()
    assert open_indexes(psutil.Process()).count(str(path)) == 64
    with pytest.raises(UnsupportedIndex):
        held.compare(versions[0], str(path), 300)
    monkeypatch.setattr(held_index, "_MAX_QUIET_S", -1)
    held.release_quiet()
    assert str(path) not in open_indexes(psutil.Process())
