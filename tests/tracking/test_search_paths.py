"""git finds its filters on PATH, so each caller gets the answer that its own PATH gives."""

import os

import pytest

from tests.support import oracle
from tests.support.lfs import environments_without_and_with_lfs, needs_lfs, track_with_lfs
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import script, spy_on_git, write


def with_folder(box, name):
    return {"PATH": f"{box.root / name}:{box.env['PATH']}"}


def assert_each_gets_gits_answer(box, client, tree, *environments):
    """Returns the dirty counts. Each caller meets a cache that the one before has warmed."""
    expected = [oracle.precheck(box, tree, env) for env in environments]
    for _ in range(2):
        for env, answer in zip(environments, expected, strict=True):
            assert box.ctl(tree, "precheck", env=env).json == answer
            client.call("daemon.settle")
    return [answer["dirtyCount"] for answer in expected]


@needs_lfs
@pytest.mark.parametrize("partial_files", [0, 1000], ids=["partial", "full"])
def test_a_first_caller_without_lfs_fails_alone(box, repo, partial_files):
    big = track_with_lfs(box, repo)
    without, having = environments_without_and_with_lfs(box)
    client = box.serve(partial_files=partial_files)
    box.ctl(repo, "precheck", env=without)
    client.call("daemon.settle")
    os.utime(big, (1, 1))
    for _ in range(2):
        assert box.ctl(repo, "precheck", env=having).json["state"] == "CLEAN"
        client.call("daemon.settle")
        assert box.run("git", "status", cwd=repo, env=without, check=False).status == 128
        refused = box.ctl(repo, "precheck", env=without)
        assert (refused.status, "git-lfs" in refused.stderr) == (2, True)
    # Not in the first round, where a background refresh with the first caller's PATH may fail.
    assert client.tree(repo)["cached"], "one caller's failure cost the others their cache"


@needs_lfs
def test_a_daemon_that_was_started_without_lfs_takes_it_from_a_later_caller(box, repo):
    big = track_with_lfs(box, repo)
    without, having = environments_without_and_with_lfs(box)
    box.ctl(repo, "precheck", env=without)
    os.utime(big, (1, 1))
    assert box.ctl(repo, "precheck", env=having).json["state"] == "CLEAN"

    client = box.connect()
    box.stand_in(repo)
    write(repo / "f", "edited\n")
    client.call("daemon.settle")
    assert client.precheck(repo)["dirtyCount"] == 1
    assert client.call("rescue.show", path=repo, files=["f"])["content"] == "edited\n"
    assert box.ctl(repo, "precheck", env=without).status == 2


@needs_lfs
@pytest.mark.parametrize("difference", ["the same git-lfs", "unused filters"])
def test_paths_that_differ_harmlessly_share_one_warm_cache(box, repo, difference):
    without, having = environments_without_and_with_lfs(box)
    if difference == "unused filters":
        box.git(repo, "lfs", "install", "--skip-repo")
        box.git(repo, "config", "filter.notebooks.clean", "python -m strip_notebook")
    else:
        track_with_lfs(box, repo)
    calls = spy_on_git(box)
    bases = [without, having] if difference == "unused filters" else [having]
    callers = [
        {"PATH": f"{box.root}/spy:/venv-{n}/bin:{base['PATH']}"} for n in range(3) for base in bases
    ]
    client = box.serve(partial_files=0)
    client.warm(repo)
    refreshes = client.tree(repo)["fullRefreshes"]
    for env in callers:
        write(repo / "f", env["PATH"])
        assert box.ctl(repo, "precheck", env=env).json["dirtyCount"] == 1
    client.call("daemon.settle")
    assert client.tree(repo)["fullRefreshes"] == refreshes
    assert len(box.log("watch.started")) == 1

    write(calls, "")
    for env in callers:
        assert box.ctl(repo, "precheck", env=env).json["dirtyCount"] == 1
    assert calls.read_text() == ""


@pytest.mark.parametrize("command", ["convert", "run-convert", "sh -c 'convert'"])
@pytest.mark.parametrize("place", ["repository", "worktree", "submodule"])
def test_two_programs_of_one_name_give_two_answers(box, repo, client, place, command):
    script(box.root / "same/convert", "cat")
    script(box.root / "upper/convert", "tr a-z A-Z")
    script(box.root / "shared/run-convert", "convert")
    box.env["PATH"] += f":{box.root}/shared"
    asked = filtered = repo
    if place == "submodule":
        filtered = box.submodule(repo)
    elif place == "worktree":
        asked = filtered = box.worktree(repo)
        box.git(repo, "config", "extensions.worktreeConfig", "true")
    write(box.home / "config/git/attributes", "f filter=convert\n")
    os.utime(filtered / "f", (1, 1))
    client.warm(asked)
    box.git(filtered, "config", "--worktree", "filter.convert.clean", command)
    callers = with_folder(box, "same"), with_folder(box, "upper")
    assert assert_each_gets_gits_answer(box, client, asked, *callers) == [0, 1]


def test_a_filter_that_comes_into_use_is_noticed(box, repo, client):
    script(box.root / "upper/convert", "tr a-z A-Z")
    box.git(repo, "config", "filter.convert.clean", "convert")
    box.commit(repo, ".gitattributes", "other filter=convert\n")
    os.utime(repo / "f", (1, 1))
    callers = with_folder(box, "empty"), with_folder(box, "upper")
    assert assert_each_gets_gits_answer(box, client, repo, *callers) == [0, 0]
    write(repo / ".gitattributes", "f filter=convert\n")
    assert assert_each_gets_gits_answer(box, client, repo, *callers) == [1, 2]


def test_a_caller_that_waits_behind_anothers_failure_does_not_share_it(box, repo, client):
    gate = box.gate()
    script(box.root / "slow/convert", f"{gate.shell}; cat")
    script(box.root / "broken/convert", "exit 1")
    script(box.root / "good/convert", "cat")
    box.git(repo, "config", "filter.convert.clean", "convert")
    box.git(repo, "config", "filter.convert.required", "true")
    write(repo / ".git/info/attributes", "f filter=convert\n")
    os.utime(repo / "f", (1, 1))
    # Nobody would wait behind a first precheck, which goes straight to git.
    slow = box.popen("worktreectl", "list", cwd=repo, env=with_folder(box, "slow"))
    gate.wait()
    waiting = {name: box.connect() for name in ("broken", "good")}
    for name, each in waiting.items():
        env = box.environment(with_folder(box, name))
        each.begin("cli.run", argv=["precheck"], cwd=repo, env=env)
        assert each.receive()["method"] == "cli.alive"
    script(box.root / "slow/new", "cat").rename(box.root / "slow/convert")
    gate.open()
    assert slow.wait(DEADLINE_S) == 0
    for name, status in (("broken", 2), ("good", 0)):
        while "method" in (reply := waiting[name].receive()):
            pass
        assert reply["result"]["exitCode"] == status
