"""`create --carry` moves uncommitted changes whole, or says what stays. Plain git is the oracle."""

import os
import random
import re
import shutil
from pathlib import Path

import pytest

from tests.lifecycle.carrying import NO_CHANGES, begin_work, changes, files, picture, short_status
from tests.lifecycle.states import pause_bisect, pause_merge, pause_rebase
from tests.support import oracle
from tests.support.client import RpcError
from tests.support.hunt import HUNT, longer
from tests.support.lfs import needs_lfs, track_with_lfs
from tests.support.placeholders import PLACEHOLDERS, add_placeholders
from tests.support.sandbox import script, spy_on_git, write
from tests.support.sessions import Session
from tests.support.snapshots import saved
from tests.support.users import without_privileges

NAMES = ["f", "a", "a/b", "a/b/c", "d/e", "d/:odd *\n", "-\udcff", "é \t'\"", "[f]"]


@pytest.fixture
def carry(client, repo):
    """Carries to the branch `t`. Returns the worktree, and the warnings as one text."""

    def carry(path=repo, **params):
        made = client.call("create", path=path, branch="t", carry=True, **params)
        return Path(made["path"]), "\n".join(made["warnings"])

    return carry


@pytest.fixture
def work(box, repo):
    box.commit(repo, "g")
    begin_work(box, repo)


def assert_moves_whole(box, source, carry, clean=None):
    before = picture(box, source)
    tree, warnings = carry(source)
    assert picture(box, tree) == before
    assert changes(box, source) == NO_CHANGES
    assert clean is None or files(source) == clean
    return warnings


def act_at_random(box, repo, dice):
    path = repo / (name := dice.choice(NAMES))
    action = dice.choice(["write", "write", "empty", "link", "delete", "chmod", "nothing"])
    if action in ("write", "empty", "link", "delete"):
        for parent in (repo / each for each in reversed(Path(name).parents[:-1])):
            if parent.is_symlink() or parent.is_file():
                parent.unlink()
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
    if action in ("write", "empty"):
        write(path, f"{dice.random()}\r\n\0"[: dice.choice([8, 99])] if action == "write" else "")
    elif action == "link":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(dice.choice(["nowhere", "d", repo / "d"]))
    elif action == "chmod" and path.is_file() and not path.is_symlink():
        path.chmod(path.stat().st_mode ^ 0o111)
    command = dice.choice([None, None, "add", "add", "add -N", "rm -r --cached -f", "mv"])
    if command:
        names = [name, dice.choice(NAMES)] if command == "mv" else [name]
        box.git(repo, "--literal-pathspecs", *command.split(), "--", *names, check=False)


@pytest.mark.parametrize("seed", range(longer(12)))
@pytest.mark.needs_posix_disk
def test_any_changes_arrive_as_they_were(box, repo, carry, seed):
    dice = random.Random(f"{HUNT} {seed}")
    for _ in range(12):
        act_at_random(box, repo, dice)
    box.git(repo, "add", "--all")
    box.git(repo, "commit", "-qm", "start", "--allow-empty")
    clean = files(repo)
    for _ in range(14):
        act_at_random(box, repo, dice)
    assert assert_moves_whole(box, repo, carry, clean) == ""
    assert box.git(repo, "stash", "list") == ""


@pytest.mark.needs_posix_disk
def test_intents_to_add_and_renames(box, repo, carry):
    box.commit(repo, "old", "a line to find again\n")
    box.git(repo, "mv", "old", "renamed")
    box.git(repo, "rm", "-q", "--cached", "f")
    write(repo / "empty", "")
    box.git(repo, "add", "empty")
    script(repo / "program", "true")
    write(repo / "gone")
    box.git(repo, "add", "-N", "program", "gone", "f")
    (repo / "gone").unlink()
    assert assert_moves_whole(box, repo, carry) == ""


def test_the_command_prints_the_path_and_what_moved(box, repo, work):
    ran = box.ctl(repo, "--no-daemon", "create", "fix/t", "--carry")
    assert (ran.status, ran.stdout) == (0, f"{repo}/.claude/worktrees/t\n")
    assert "Carried f, g, new/notes\n" in ran.stderr
    assert not (repo / "new").exists()
    assert [each.name for each in (repo / ".git/worktreed").iterdir()] == ["state.db"]


@pytest.mark.parametrize("head", ["detached", "a branch"])
def test_it_starts_at_the_head_of_the_callers_checkout(box, repo, carry, head):
    box.git(repo, "branch", "develop")
    source = box.worktree(repo)
    commit = box.commit(source, "g")
    if head == "detached":
        box.git(source, "switch", "-q", "--detach")
    begin_work(box, source)
    write(repo / "f", "another's\n")
    assert_moves_whole(box, source, carry)
    assert box.git(repo, "rev-parse", "t") == commit
    assert short_status(box, repo) == [" M f"]


def test_a_clean_checkout_gets_a_worktree_and_a_warning(carry):
    tree, warnings = carry()
    assert (tree / "f").exists()
    assert "nothing was carried" in warnings


@pytest.mark.needs_posix_disk
def test_private_files_stay_private_on_both_sides(repo, carry):
    write(repo / "f", "a password\n").chmod(0o600)
    write(repo / "keys/one").parent.chmod(0o700)
    tree, _ = carry()
    modes = [each.stat().st_mode & 0o777 for each in (tree / "f", repo / "f", tree / "keys")]
    assert modes == [0o600, 0o600, 0o700]


@pytest.mark.parametrize(
    "setting",
    [
        "core.splitIndex=true",
        "index.version=4",
        "core.untrackedCache=true",
        "status.showUntrackedFiles=no",
        "core.fileMode=false",
    ],
)
def test_settings_make_no_difference(box, repo, carry, setting):
    box.git(repo, "config", *setting.split("="))
    box.commit(repo, "g")
    begin_work(box, repo)
    assert assert_moves_whole(box, repo, carry) == ""


def test_line_endings_and_filters(box, repo, carry):
    rot13 = script(repo / "rot13", "tr a-z n-za-m").relative_to(repo)
    for direction in ("clean", "smudge"):
        box.git(repo, "config", f"filter.rot.{direction}", f"./{rot13}")
    write(repo / ".gitattributes", "*.txt text eol=crlf\n*.secret filter=rot\n")
    write(repo / "a.txt", "one\r\n")
    write(repo / "z.secret", "plain\n")
    box.git(repo, "add", ".")
    box.git(repo, "commit", "-qm", "filtered")
    clean = files(repo)
    write(repo / "a.txt", "one\r\nmixed\n")
    write(repo / "z.secret", "staged\n")
    box.git(repo, "add", "z.secret")
    write(repo / "z.secret", "edited\n")
    assert_moves_whole(box, repo, carry, clean)


def test_the_source_is_restored_with_its_committed_attributes(box, repo, carry):
    clean = files(repo)
    write(repo / ".gitattributes", "f text eol=crlf\n")
    write(repo / "f", "two\r\n")
    assert_moves_whole(box, repo, carry, clean)


@needs_lfs
@pytest.mark.parametrize("attributes", ["committed", "changed"])
def test_lfs_files(box, repo, carry, attributes):
    big = track_with_lfs(box, repo)
    clean = files(repo)
    if attributes == "changed":
        box.git(repo, "lfs", "track", "*.psd")
    write(big, "staged\n")
    box.git(repo, "add", ".")
    write(big, "edited\n")
    assert_moves_whole(box, repo, carry, clean)
    box.git(tree := repo / ".claude/worktrees/t", "restore", "big.bin")
    assert (tree / "big.bin").read_text() == "staged\n"


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_a_sparse_checkout(box, repo, carry, index):
    for name in ("in/a", "out/a", "far/a"):
        box.commit(repo, name)
    box.git(repo, "sparse-checkout", "set", index, "in")
    for name in ("in/a", "in/new", "out/a", "out/new"):
        write(repo / name, "mine\n")
    box.git(repo, "add", "--sparse", "out/new")
    assert_moves_whole(box, repo, carry)
    assert not (repo / "far").exists()


def test_ignored_files_and_the_files_of_setup_stay(box, repo, carry):
    box.commit(repo, ".worktreeinclude", "nothing\n")
    for name in (".env", ".worktreeinclude", ".worktree.yml", "f"):
        write(repo / name, "# mine\n")
    tree, warnings = carry()
    assert short_status(box, tree) == [" M f"]
    assert short_status(box, repo) == [" M .worktreeinclude", "?? .worktree.yml"]
    assert ((repo / ".env").exists(), (tree / ".env").exists()) == (True, False)
    assert ".worktree.yml, .worktreeinclude" in warnings


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_marked_files_stay_with_their_marks(box, repo, carry, mark):
    box.commit(repo, "g")
    write(repo / "g", "staged\n")
    box.git(repo, "add", "g")
    box.git(repo, "update-index", mark, "f", "g")
    for name in ("f", "g", "new"):
        write(repo / name, "local\n")
    index = box.git(repo, "ls-files", "-v", "--stage")
    tree, warnings = carry()
    assert short_status(box, tree) == ["?? new"]
    assert box.git(repo, "ls-files", "-v", "--stage") == index
    assert (repo / "f").read_text() == (repo / "g").read_text() == "local\n"
    assert "skip-worktree: f, g" in warnings


def test_submodules_and_nested_checkouts_stay(box, repo, carry):
    box.commit(module := box.submodule(repo), "g")
    write(module / "f", "in the submodule\n")
    box.git(repo, "submodule", "add", "-q", box.repo("other"), "added")
    box.repo("repo/clone")
    write(box.worktree(repo, "repo/inner") / "f", "in a worktree\n")
    staying = short_status(box, repo)
    write(repo / "f", "mine\n")
    tree, warnings = carry(noFetch=True)
    assert (short_status(box, tree), short_status(box, repo)) == ([" M f"], staying)
    assert "nested repository: .gitmodules, added, clone, sub\n" in warnings


@pytest.mark.needs_posix_disk
def test_sandbox_placeholders_and_pipes_stay(box, repo, carry):
    add_placeholders(repo)
    (repo / "f").unlink()
    os.mkfifo(repo / "f")
    write(repo / "new")
    tree, warnings = carry()
    assert short_status(box, tree) == ["?? new"]
    assert all((repo / name).exists() for name in PLACEHOLDERS)
    assert warnings == "not carried, because they are neither files nor links: f"


@pytest.mark.parametrize("rules", [".gitignore", "keys/.gitignore"])
def test_a_new_ignore_rule_also_stays_if_it_hides_something(box, repo, carry, rules):
    write(repo / rules, "*.key\n")
    write(repo / "keys/secret.key")
    write(repo / "f", "mine\n")
    before = changes(box, repo)
    tree, warnings = carry()
    assert changes(box, tree) == before
    assert [line[3:] for line in short_status(box, repo)] == [rules]
    assert not (tree / "keys/secret.key").exists()
    assert "stop ignoring keys/secret.key" in warnings


def test_a_new_ignore_rule_that_hides_nothing_moves(box, repo, carry):
    write(repo / ".gitignore", (repo / ".gitignore").read_text() + "*.key\n")
    for name in (".env", "data/rows", "cache/x"):
        write(repo / name)
    write(repo / "cache/.gitignore", "*\n")
    box.ctl(repo, "create", "earlier")
    tree, warnings = carry()
    assert (short_status(box, tree), short_status(box, repo)) == ([" M .gitignore"], [])
    assert warnings == ""


@pytest.mark.parametrize("only", [[], [".env"]])
def test_a_file_that_only_an_uncommitted_rule_exposes_is_not_taken(box, repo, carry, only):
    write(repo / ".env", "SECRET=1\n")
    (repo / ".gitignore").unlink()
    tree, warnings = carry(only=only)
    assert (repo / ".env").read_text() == (tree / ".env").read_text() == "SECRET=1\n"
    assert "ignoring them: .env" in warnings


def test_a_secret_that_was_just_untracked_and_ignored_stays_so(box, repo, carry):
    box.commit(repo, "token", "example\n")
    box.git(repo, "rm", "-q", "--cached", "token")
    write(repo / "token", "real\n")
    write(repo / ".gitignore", "token\n")
    before = picture(box, repo)
    tree, warnings = carry()
    assert (picture(box, repo), changes(box, tree)) == (before, before[0])
    assert not (tree / "token").exists()
    assert "the staged deletion of token" in warnings


def test_an_ignored_file_is_not_cleared_out_of_a_committed_files_way(box, repo, carry):
    (repo / "f").unlink()
    write(repo / "f/.env", "SECRET=1\n")
    write(repo / "f/new")
    tree, warnings = carry()
    assert (short_status(box, tree), short_status(box, repo)) == ([" D f", "?? f/new"], [" D f"])
    assert (repo / "f/.env").read_text() == "SECRET=1\n"
    assert f"also left in {repo}: f (" in warnings


@pytest.mark.needs_posix_disk
def test_nothing_is_written_through_an_ignored_link(box, repo, carry):
    box.commit(repo, "x.db/f")
    shutil.rmtree(repo / "x.db")
    (repo / "x.db").symlink_to(write(box.root / "outside/f", "not ours\n").parent)
    _, warnings = carry()
    assert (box.root / "outside/f").read_text() == "not ours\n"
    assert "x.db/f (a file is in place of its folder)" in warnings


@pytest.mark.needs_posix_disk
def test_only_takes_paths_from_the_callers_folder(box, repo, work):
    for name in ("new/deep/one", "new/[n]otes", "new/deeper"):
        write(repo / name)
    (link := box.root / "link").symlink_to(repo)
    only = "--only", "deep/", "--only=[n]otes", "--only", "../f", "--only", link / "g"
    assert box.ctl(repo / "new", "create", "t", "--carry", *map(str, only)).status == 0
    assert short_status(box, repo) == ["?? new/deeper", "?? new/notes"]
    moved = ["MM f", " D g", "?? new/[n]otes", "?? new/deep/one"]
    assert short_status(box, repo / ".claude/worktrees/t") == moved


def test_the_callers_folder_is_kept(box, repo, carry, work):
    carry(repo / "new", only=["."])
    assert list((repo / "new").iterdir()) == []
    assert short_status(box, repo) == ["MM f", " D g"]


def conflict_without_an_operation(box, repo):
    write(repo / "f", "stashed\n")
    box.git(repo, "stash")
    box.commit(repo, "f", "committed\n")
    box.git(repo, "stash", "pop", check=False)


def swap_file_for_folder(_box, repo):
    (repo / "f").unlink()
    write(repo / "f/inside")


def branch_only_on_the_remote(box, repo):
    box.git(repo, "remote", "add", "origin", origin := box.repo("origin"))
    box.git(origin, "branch", "t")


REFUSALS = {
    "a base": (None, {"base": "main"}, "INVALID_PARAMS.*--base"),
    "a pull request": (None, {"branch": "pr:1"}, "INVALID_PARAMS.*pull request"),
    "only without carry": (None, {"carry": False, "only": ["new"]}, "INVALID_PARAMS.*--carry"),
    "only outside": (None, {"only": [".."]}, "INVALID_PARAMS.*not a path in"),
    "only empty": (None, {"only": [""]}, "INVALID_PARAMS.*not a path in"),
    "only unchanged": (None, {"only": ["new", "f"]}, "NOT_FOUND.*change: f"),
    "half a swap": (swap_file_for_folder, {"only": ["f/inside"]}, "INVALID_PARAMS.*whole"),
    "a local branch": (lambda box, repo: box.git(repo, "branch", "t"), {}, "BRANCH_EXISTS"),
    "a remote branch": (branch_only_on_the_remote, {}, "BRANCH_EXISTS.*origin/t"),
    "a rebase": (pause_rebase, {}, "IN_USE.*rebase is paused"),
    "a merge": (pause_merge, {}, "IN_USE.*merge is paused"),
    "a bisect": (pause_bisect, {}, "IN_USE.*bisect is paused"),
    "a conflict": (conflict_without_an_operation, {}, r"IN_USE.*conflicts \(f\)"),
    "no commit": (lambda box, repo: box.git(repo, "checkout", "--orphan", "o"), {}, "no commit"),
    "a lock": (lambda _, repo: write(repo / ".git/index.lock", ""), {}, "LOCKED.*index.lock"),
}


@pytest.mark.parametrize(("prepare", "params", "error"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_leaves_nothing_behind(box, repo, client, prepare, params, error):
    if prepare:
        prepare(box, repo)
    write(repo / "new")
    before = picture(box, repo), box.git(repo, "branch")
    with pytest.raises(RpcError) as refused:
        client.call("create", path=repo, **{"branch": "t", "carry": True, **params})
    assert re.search(error, f"{refused.value.code}: {refused.value.message}")
    assert (picture(box, repo), box.git(repo, "branch")) == before
    assert not (repo / ".claude").exists()
    assert not (repo / ".git/worktreed").exists()


@pytest.mark.parametrize("coworker", ["agent", "claim"])
def test_with_a_coworker_it_needs_only(box, repo, work, coworker):
    if coworker == "agent":
        box.stand_in(repo, "codex")
    else:
        box.stand_in(repo, "script").ctl("claim")
    ran = box.ctl(repo, "create", "t", "--carry")
    assert (ran.status, ran.stderr.split(":")[0]) == (1, "IN_USE")
    assert "--carry --only PATH" in ran.stderr
    assert box.ctl(repo, "create", "t", "--carry", "--only", "f").status == 0
    assert short_status(box, repo) == [" D g", "?? new/notes"]


def test_an_agent_is_not_its_own_coworker(box, repo, work):
    assert Session(box, repo).host.ctl("create", "t", "--carry").status == 0
    assert changes(box, repo) == NO_CHANGES


def carry_while(box, repo, git_command, meanwhile):
    """Runs the shell line `meanwhile` in the source, just before the carry first runs that git."""
    done = box.root / "done"
    once = f"mkdir {done} 2>/dev/null && (unset GIT_INDEX_FILE; cd {repo}; {meanwhile}) </dev/null"
    spy_on_git(box, f'case "$*" in *" {git_command}"*) {once} >&2;; esac')
    ran = box.ctl(repo, "--no-daemon", "create", "t", "--carry")
    assert done.exists()
    return ran, repo / ".claude/worktrees/t"


# The first comes just after the files are copied, and the second just before they are cleared.
AFTER_COPY, BEFORE_CLEARING = "update-index -z", "check-ignore"


@pytest.mark.parametrize(("moment", "left"), [(AFTER_COPY, "MM f"), (BEFORE_CLEARING, " M f")])
def test_a_file_that_changes_after_it_was_copied_stays(box, repo, work, moment, left):
    write(repo / "untouched")
    before = picture(box, repo)
    ran, tree = carry_while(box, repo, moment, "for n in f g new/notes; do echo later > $n; done")
    assert (ran.status, picture(box, tree)) == (0, before)
    assert short_status(box, repo) == [left, " M g", "?? new/notes"]
    assert {(repo / name).read_text() for name in ("f", "g", "new/notes")} == {"later\n"}
    assert f"also left in {repo}: f, g, new/notes (" in ran.stderr


def test_what_is_staged_meanwhile_stays_staged(box, repo, work):
    staging = "echo later > f; echo x > x; mkdir g; echo x > g/x; git add f x g/x; echo edited > f"
    ran, _ = carry_while(box, repo, AFTER_COPY, staging)
    assert ran.status == 0
    assert box.git(repo, "show", ":f", ":x", ":g/x") == "later\nx\nx"


def test_no_git_can_stage_or_commit_while_the_source_is_cleared(box, repo, work):
    ran, _ = carry_while(box, repo, BEFORE_CLEARING, "git commit -qam racing")
    assert (ran.status, changes(box, repo)) == (0, NO_CHANGES)
    assert "racing" not in box.git(repo, "log")


@pytest.mark.parametrize(
    ("meanwhile", "code"), [("git commit -qm moved", "IN_USE"), (": > .git/index.lock", "LOCKED")]
)
def test_a_commit_or_a_lock_meanwhile_takes_the_carry_back(box, repo, work, meanwhile, code):
    before = files(repo)
    ran, tree = carry_while(box, repo, AFTER_COPY, meanwhile)
    assert (ran.status, f"\n{code}: " in f"\n{ran.stderr}") == (1, True), ran
    assert (files(repo), box.git(repo, "show", ":f")) == (before, "staged, and nowhere else")
    assert (tree.exists(), box.git(repo, "branch", "--list", "t")) == (False, "")
    assert (repo / ".git/index.lock").exists() == (code == "LOCKED")


@pytest.mark.needs_posix_disk
def test_a_file_that_cannot_be_read_takes_the_carry_back(box, repo, work):
    before = picture(box, repo)
    (repo / "new/notes").chmod(0)
    command = without_privileges("worktreectl", "--no-daemon", "create", "t", "--carry")
    ran = box.run(*command, cwd=repo, check=False)
    (repo / "new/notes").chmod(before[1]["new/notes"][0])
    assert (ran.status, "new/notes: Permission denied" in ran.stderr) == (1, True), ran
    assert (picture(box, repo), len(oracle.worktrees(box, repo))) == (before, 1)


def test_a_filter_that_fails_in_the_source_takes_the_carry_back(box, repo, work):
    write(repo / ".git/info/attributes", "f filter=once\n")
    box.git(repo, "config", "filter.once.clean", "cat")
    box.git(repo, "config", "filter.once.smudge", f"mkdir {box.root}/once && cat")
    box.git(repo, "config", "filter.once.required", "true")
    before = picture(box, repo)
    ran = box.ctl(repo, "create", "t", "--carry")
    assert (ran.status, "smudge filter once failed" in ran.stderr) == (1, True), ran
    assert (picture(box, repo), len(oracle.worktrees(box, repo))) == (before, 1)
    assert not (repo / ".git/index.lock").exists()


def test_a_setup_that_fails_says_where_the_changes_are(box, repo, work):
    box.git(repo, "config", "worktreed.postSetup", "false")
    before, tree = picture(box, repo), repo / ".claude/worktrees/t"
    ran = box.ctl(repo, "create", "t", "--carry", "--setup")
    assert (ran.status, f"Moving the changes to {tree}\n" in ran.stderr) == (1, True), ran
    assert picture(box, tree) == before


def test_setup_follows_the_carry(box, repo, carry, work):
    write(repo / ".worktree.yml", "assets:\n  copy: [.env, local.cfg]\n")
    write(repo / ".env", "SECRET=1\n")
    write(repo / "local.cfg", "not ignored\n")
    box.git(repo, "config", "worktreed.postSetup", f"cp f {box.root}/seen")
    tree, warnings = carry(setup=True, noInstall=True)
    assert "local.cfg" not in warnings
    assert short_status(box, tree) == ["MM f", " D g", "?? local.cfg", "?? new/notes"]
    assert short_status(box, repo) == ["?? .worktree.yml"]
    assert (tree / ".env").read_text() == "SECRET=1\n"
    assert (box.root / "seen").read_text() == "edited\n"
    assert box.git(tree, "rev-parse", "HEAD") == box.git(repo, "rev-parse", "HEAD")


@pytest.mark.needs_posix_disk
def test_an_asset_that_another_worktree_links_to_stays(box, repo, client, carry):
    box.commit(repo, ".worktree.yml", "assets:\n  symlink: [models]\n")
    write(repo / "models/weights")
    other = Path(client.call("create", path=repo, branch="o", setup=True, noInstall=True)["path"])
    write(repo / "new")
    tree, warnings = carry()
    assert (short_status(box, tree), (other / "models/weights").exists()) == (["?? new"], True)
    assert "other worktrees link to them: models/weights" in warnings


def test_snapshots_tell_carried_work_from_lost_work(box, repo, work):
    def lost():
        return box.ctl(repo, "verdict").values("LOST_FILE")

    # With no daemon, snapshots are taken only when this test asks.
    box.env["WORKTREED_NO_DAEMON"] = "1"
    box.stand_in(repo)
    write(repo / "stays")
    assert saved(box, repo / "new/notes") == "mine\n"
    # The last snapshot has an older version, which no file in the worktree resembles.
    write(repo / "new/notes", "rewritten\n")
    only = "--only=f", "--only=new"
    assert box.ctl(repo, "create", "t", "--carry", *only).status == 0
    (repo / "stays").unlink()
    assert lost() == ["stays"]
    write(repo / "new/notes", "begun again\n")
    assert saved(box, repo / "new/notes") == "begun again\n"
    (repo / "new/notes").unlink()
    assert sorted(lost()) == ["new/notes", "stays"]


def test_the_guard_judges_a_carry_by_whose_files_it_takes(box, repo):
    me, other = Session(box, repo), Session(box, repo)
    me.write(repo / "src/mine")
    other.write(repo / "theirs")
    for only in ("", "--only theirs", "--only=.", "--only src --only the*", '--only "$(cat x)"'):
        assert me.asks(f"worktreectl create t --carry {only}") == "deny", only
    for command in ("create t", "create t --carry --only src", "-C src create t --carry --only ."):
        assert me.asks(f"worktreectl {command}") == "none", command
    said = me.send(
        "PreToolUse", tool_name="Bash", tool_input={"command": "worktreectl create t --carry"}
    )
    assert "would carry away uncommitted work (theirs)" in said
    assert " --carry --only=src/mine`" in said


def test_the_guard_keeps_a_persons_and_a_parents_files_from_a_carry(box, repo):
    write(box.worktree(repo) / "f", "a person's\n")
    (parent := Session(box, repo)).write(repo / "parents")
    assert parent.asks("worktreectl create t --carry") == "none"
    assert parent.asks("cd ../w && worktreectl create t --carry") == "deny"
    assert parent.subagent().asks("worktreectl create t --carry") == "deny"
