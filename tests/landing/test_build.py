"""Plain `git rebase` and `git merge` are the oracle for everything that a build makes."""

import os
import random

import pytest

from tests.support.hunt import HUNT, longer
from tests.support.lfs import needs_lfs, track_with_lfs
from tests.support.sandbox import script, write
from tests.support.users import needs_program
from worktreed.agents.caller import NO_CALLER
from worktreed.base.errors import Code, Failure
from worktreed.git.runner import Git
from worktreed.landing import build
from worktreed.landing.own_commits import OwnCommits
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.tracking.repo import DirectSource

pytestmark = pytest.mark.anyio
LINES = "".join(f"line {number}\n" for number in range(20))
ANN = {"GIT_AUTHOR_NAME": "Änn", "GIT_AUTHOR_EMAIL": "ann@example.com"}


@pytest.fixture
def tree(box, repo):
    # With one committer date, equal commits have equal ids.
    box.env["GIT_COMMITTER_DATE"] = "1700000000 +0000"
    box.commit(repo, "f", LINES)
    return box.worktree(repo)


async def make(box, tree, how, *args, onto="main", not_own=(), **options):
    repo = await DirectSource().open(await Git.checked(box.env), str(tree))
    change = ChangeContext(repo, NO_CALLER, None, None, None, None)
    head, onto, *others = box.git(tree, "rev-parse", "HEAD", onto, *not_own).split()
    own = OwnCommits(repo.here, "w", head, tuple(others))
    before = box.git(tree, "status", "--porcelain=2", "--branch", "--ignored")
    try:
        return await how(change, await repo.config(), own, onto, *args, **options)
    finally:
        assert box.git(tree, "status", "--porcelain=2", "--branch", "--ignored") == before
        assert not list((box.private / "tmp").glob(".worktreed-*"))


async def rebases_as_git_does(box, tree):
    built = await make(box, tree, build.rebase)
    box.git(tree, "rebase", "--no-gpg-sign", "main")
    history = ("log", "--format=raw", "--encoding=none", "--raw")
    assert box.git(tree, *history, built.commit) == box.git(tree, *history, "HEAD")
    assert built.count == int(box.git(tree, "rev-list", "--count", "main..HEAD"))
    return built


def edit(box, tree, old, new, name="f", **options):
    return box.commit(tree, name, (tree / name).read_text().replace(old, new), **options)


def field(box, tree, commit, format):
    return box.git(tree, "log", "-1", f"--format={format}", commit)


@pytest.mark.parametrize("encoding", ["UTF-8", "ISO-8859-1"])
@pytest.mark.needs_posix_disk
async def test_a_rebase_makes_the_commits_that_git_makes(box, repo, tree, encoding):
    def commit(message, *config, env=None):
        write(tree / f"file{len(list(tree.iterdir()))}", message)
        box.git(tree, "add", ".")
        options = ("--allow-empty-message", "--cleanup=verbatim", "-F-")
        box.git(tree, *config, "commit", *options, stdin=message, env=env)

    commit("# a heading\n\n# more  \n\n\n\nno newline", env={**ANN, "GIT_AUTHOR_DATE": "@5 -0330"})
    commit("")
    commit("\n\n--after blank lines\n")
    commit(os.fsdecode(b"caf\xe9\n"), "-c", "i18n.commitEncoding=ISO-8859-1")
    box.git(tree, "commit", "--allow-empty", "-m", "started empty")
    edit(box, tree, "line 1\n", "in a file that main renames\n")
    picked = box.commit(tree, "picked")
    box.commit(tree, "becomes-empty")
    (tree / "link").symlink_to("f")
    script(tree / "run", "")
    box.git(tree, "add", ".")
    box.git(tree, "update-index", "--add", "--cacheinfo", f"160000,{picked},sub")
    (tree / "sub").mkdir()
    box.git(tree, "commit", "-m", "a link, a program and a submodule")

    edit(box, repo, "line 18\n", "main\n")
    box.git(repo, "cherry-pick", picked)
    box.commit(repo, "picked", "changed since\n")
    box.git(repo, "mv", "f", "renamed")
    box.commit(repo, "becomes-empty")
    box.git(repo, "config", "i18n.commitEncoding", encoding)
    assert (await rebases_as_git_does(box, tree)).count == 7


async def test_commits_that_are_on_the_target_stay_and_those_of_others_go(box, repo, tree):
    assert await make(box, tree, build.rebase) == build.Built(field(box, repo, "main", "%H"), 0)
    theirs, head = box.commit(tree, "theirs"), box.commit(tree, "mine")
    box.env["GIT_COMMITTER_DATE"] = "1800000000 +0000"
    assert await make(box, tree, build.rebase) == build.Built(head, 2)
    for how, *args in ([build.rebase], [build.squash, None], [build.merge, "main", None]):
        built = await make(box, tree, how, *args, not_own=[theirs])
        assert built.count == 1
        assert box.git(tree, "diff", "--name-only", "main", built.commit) == "mine"
        assert theirs not in box.git(tree, "rev-list", built.commit)


@pytest.mark.parametrize("fate", ["reverted", "indented otherwise"])
async def test_a_patch_that_the_target_had_and_lacks_is_not_dropped(box, repo, tree, fate):
    picked = edit(box, tree, "line 1\n", "line 1\n  mine\n")
    box.commit(repo)
    if fate == "reverted":
        box.git(repo, "cherry-pick", picked)
        box.git(repo, "revert", "--no-edit", "HEAD")
    else:
        edit(box, repo, "line 1\n", "line 1\nmine\n")
    assert box.git(tree, "cherry", "main") == f"- {picked}"
    box.commit(tree, "more")
    landed = box.ctl(repo, "land", "--json", "w").json
    assert ("\n  mine\n" in (repo / "f").read_text()) == (fate == "reverted")
    (warning,) = landed["warnings"]
    assert f"the same patch as {picked[:7]}" in warning


async def test_a_conflict_names_its_files(box, repo, tree):
    for each in (repo, tree):
        edit(box, each, "line 1\n", f"{each.name}\n")
    for how, *args in ([build.rebase], [build.squash, None], [build.merge, "main", None]):
        with pytest.raises(build.Conflict, match=r" in f$") as raised:
            await make(box, tree, how, *args)
        assert raised.value.paths == ["f"]


async def test_the_targets_attributes_choose_the_merge_even_in_a_sparse_checkout(box, repo, tree):
    script(repo / "tools/join", 'cat "$2" >> "$1"')
    box.commit(repo, "tools/join", (repo / "tools/join").read_text())
    box.git(repo, "config", "merge.join.driver", "./tools/join %A %B")
    box.git(tree, "merge", "main")
    for each in (repo, tree):
        for name in ("docs/news", "lock"):
            box.commit(each, name, f"{each.name}\n")
    box.commit(repo, "docs/.gitattributes", "news merge=union\n")
    box.commit(repo, ".gitattributes", "lock merge=join\n")
    box.git(tree, "sparse-checkout", "set", "tools")
    built = await make(box, tree, build.rebase)
    box.git(tree, "sparse-checkout", "disable")
    assert built == await rebases_as_git_does(box, tree)
    assert (tree / "docs/news").read_text() == (tree / "lock").read_text() == "repo\nw\n"


@needs_lfs
async def test_lfs_pointers_are_carried_and_never_mixed(box, repo, tree):
    track_with_lfs(box, repo)
    box.git(tree, "merge", "main")
    box.commit(tree, "big.bin", "second version\n")
    box.commit(repo)
    await rebases_as_git_does(box, tree)
    box.commit(repo, "big.bin", "another version\n")
    with pytest.raises(build.Conflict, match=r"big\.bin"):
        await make(box, tree, build.rebase)


async def test_a_submodule_that_both_sides_moved_apart_conflicts(box, repo, tree):
    box.submodule(repo)
    box.git(tree, "merge", "main")
    box.git(tree, "submodule", "update", "--init")
    for each in (repo, tree):
        box.commit(each / "sub", each.name)
        box.git(each, "commit", "-am", "move the submodule")
    with pytest.raises(build.Conflict) as raised:
        await make(box, tree, build.rebase)
    assert raised.value.paths == ["sub"]


async def test_a_merge_commit_that_adds_nothing_is_left_out(box, repo, tree):
    box.commit(tree, "mine")
    box.commit(repo)
    box.git(tree, "merge", "main")
    box.commit(tree, "mine")
    box.commit(repo)
    assert (await rebases_as_git_does(box, tree)).count == 2


@pytest.mark.parametrize("resolves", [True, False], ids=["resolves", "adds"])
async def test_what_a_merge_commit_changed_is_never_lost(box, repo, tree, resolves):
    edit(box, tree, "line 1\n", "mine\n")
    edit(box, repo, "line 1\n" if resolves else "line 18\n", "theirs\n")
    box.git(tree, "merge", "--no-commit", "main", check=False)
    head = box.commit(tree, "f", "by hand\n")
    assert (await make(box, tree, build.rebase)).commit == head
    box.commit(repo)
    with pytest.raises(build.MergeCommitInTheWay) as raised:
        await make(box, tree, build.rebase)
    assert raised.value.paths == ["f"]
    for how, *args in ([build.squash, None], [build.merge, "main", None]):
        built = await make(box, tree, how, *args)
        assert box.git(tree, "show", f"{built.commit}:f") == "by hand"


async def test_merges_are_the_commits_that_git_makes(box, repo, tree):
    box.env["GIT_AUTHOR_DATE"] = "1700000000 +0000"
    edit(box, tree, "line 1\n", "mine\n")
    old_main = edit(box, repo, "line 18\n", "theirs\n")
    landed = await make(box, tree, build.merge, "main", None)
    synced = await make(box, tree, build.merge_target_in, "branch 'main'")
    box.git(repo, "merge", "--no-ff", "w")
    assert landed == build.Built(field(box, repo, "HEAD", "%H"), 1)
    box.git(repo, "reset", "--hard", old_main)
    box.git(tree, "merge", "main")
    assert synced.commit == field(box, tree, "HEAD", "%H")


async def test_a_squash_keeps_every_author_and_message(box, repo, tree):
    first = box.commit(tree, "a", message="First\n\n# kept", env=ANN)
    box.commit(tree, "b", message="Second\n\nCo-authored-by: Cy <cy@example.com>")
    box.commit(tree, "c", message="Third", env=ANN)
    box.commit(repo)
    built = await make(box, tree, build.squash, None)
    named = await make(box, tree, build.squash, "--All of it  \n\n\n")
    credits = "Co-authored-by: Test <test@example.com>\nCo-authored-by: Cy <cy@example.com>\n"
    assert field(box, tree, built.commit, "%B") == (
        f"First\n\n# kept\n\nSecond\n\nCo-authored-by: Cy <cy@example.com>\n\nThird\n\n{credits}"
    )
    assert field(box, tree, named.commit, "%B") == f"--All of it\n\n{credits}"
    assert field(box, tree, built.commit, "%an %ae %ad") == field(box, tree, first, "%an %ae %ad")
    box.git(repo, "merge", "--squash", "w")
    expected = f"{box.git(repo, 'write-tree')} {field(box, repo, 'main', '%H')}"
    assert (field(box, tree, built.commit, "%T %P"), built.count) == (expected, 3)
    with pytest.raises(Failure, match="message is empty"):
        await make(box, tree, build.squash, " \n")


@pytest.mark.parametrize("folder", [".git/hooks", "data/hooks"])
async def test_the_commit_msg_hook_edits_or_rejects_the_message(box, repo, tree, folder):
    """The second folder is ignored and only the main checkout has it, as with husky."""
    if folder == "data/hooks":
        box.git(repo, "config", "core.hooksPath", folder)
    body = 'grep -q good "$1" || { echo not good; exit 1; }; printf "\\nChange-Id: 1\\n" >> "$1"'
    script(repo / folder / "commit-msg", body)
    box.commit(tree, message="good")
    for how, *args in ([build.squash], [build.merge, "main"]):
        built = await make(box, tree, how, *args, "good")
        assert field(box, tree, built.commit, "%B").startswith("good\n\nChange-Id: 1\n")
        with pytest.raises(Failure, match="commit-msg hook rejected") as raised:
            await make(box, tree, how, *args, "bad")
        assert raised.value.quoted == ["not good"]
        assert (await make(box, tree, how, *args, "bad", dry_run=True)).count == 1


@needs_program("ssh-keygen")
@pytest.mark.needs_posix_disk
async def test_new_commits_are_signed_or_not_made(box, repo, tree):
    box.commit(tree, "a", env=ANN)
    box.commit(tree, "b")
    box.commit(repo)
    key = box.root / "key"
    box.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    signers = write(box.root / "signers", f"* {(box.root / 'key.pub').read_text()}")
    settings = {"commit.gpgSign": "true", "gpg.format": "ssh", "user.signingKey": key}
    for name, value in {**settings, "gpg.ssh.allowedSignersFile": signers}.items():
        box.git(repo, "config", name, value)
    builds = ([build.rebase], [build.squash, None], [build.merge, "main", None])
    for (how, *args), expected in zip(builds, ["G Test\nG Änn", "G Änn", "G Test"], strict=True):
        built = await make(box, tree, how, *args)
        log = ("log", "--first-parent", "--format=%G? %an", f"main..{built.commit}")
        assert box.git(tree, *log) == expected
    key.unlink()
    for how, *args in builds:
        with pytest.raises(Failure, match="could not sign"):
            await make(box, tree, how, *args)
        assert (await make(box, tree, how, *args, dry_run=True)).count == 2


async def test_histories_that_do_not_meet_are_refused(box, repo, tree):
    box.commit(tree)
    box.commit(repo, "h")
    box.git(box.root, "clone", "--depth=1", "--no-single-branch", "-bw", f"file://{repo}", "cut")
    box.git(tree, "checkout", "--orphan", "apart")
    box.commit(tree)
    for where, text in ((box.root / "cut", "shallow clone"), (tree, "no commit in common")):
        with pytest.raises(Failure, match=text) as raised:
            await make(box, where, build.rebase, onto=field(box, repo, "main", "%H"))
        assert raised.value.code is Code.BASE_NOT_FOUND


async def test_a_bare_partial_clone_fetches_the_files_that_it_merges(box, repo, tree):
    edit(box, tree, "line 1\n", "mine\n")
    edit(box, repo, "line 18\n", "theirs\n")
    box.git(repo, "config", "uploadpack.allowFilter", "true")
    box.git(box.root, "clone", "--bare", "--filter=blob:none", f"file://{repo}", "bare.git")
    box.git(box.root / "bare.git", "worktree", "add", box.root / "linked", "w")
    await rebases_as_git_does(box, box.root / "linked")


def commit_at_random(box, rng, tree):
    """Add, delete, rename or edit a file, or nothing. Few choices make the two sides meet often."""
    files, kind = sorted(tree.rglob("*.txt")), rng.random()
    new = tree / f"{rng.choice('abc')}/{rng.choice('pqr')}.txt"
    if not files or kind < 0.15:
        write(new, LINES.replace("line", rng.choice("xy")))
    elif kind < 0.25:
        rng.choice(files).unlink()
    elif kind < 0.4:
        rng.choice(files).rename(write(new) if not new.exists() else new)
    elif kind < 0.95:
        lines = (file := rng.choice(files)).read_text().split("\n")
        lines[rng.choice([1, 6, 11, 16])] = rng.choice("mn")
        write(file, "\n".join(lines))
    box.git(tree, "add", "-A")
    box.git(tree, "commit", "--allow-empty", "-m", tree.name)


async def test_random_histories_rebase_or_conflict_as_with_git(box, repo, tree):
    for name in ("a/1", "a/2", "b/3"):
        start = box.commit(repo, f"{name}.txt", LINES.replace("line", name))
    for case in range(longer(15)):
        rng = random.Random(f"{HUNT} {case}")
        for each in (repo, tree):
            box.git(each, "reset", "--hard", start)
            for _ in range(rng.randint(1, 4)):
                commit_at_random(box, rng, each)
        try:
            built = (await make(box, tree, build.rebase)).commit
        except build.Conflict:
            built = None
        if box.run("git", "rebase", "main", cwd=tree, check=False).status:
            assert built is None, case
            box.git(tree, "rebase", "--abort")
        else:
            assert built == box.git(tree, "rev-parse", "HEAD"), case
