"""`switch`: which worktree a name means, and when one is created."""

import shlex
import shutil

import pytest

from tests.support.client import RpcError
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import script, write
from tests.support.terminal import Terminal


def worktree_list(box, repo):
    return box.git(repo, "worktree", "list", "--porcelain"), box.git(repo, "for-each-ref")


@pytest.mark.parametrize("flags", [[], ["--no-daemon"]])
def test_a_name_is_an_id_a_prefix_a_branch_or_a_path(box, repo, flags):
    tree = box.worktree(repo, "login", "fix/login")
    for name in ("login", "lo", "fix/login", tree, "../login"):
        assert box.ctl(repo, "switch", *flags, name).stdout == f"{tree}\n"
    assert box.ctl(tree, "switch", *flags).stdout == f"{repo}\n"


def test_a_whole_name_wins_and_an_ambiguous_prefix_names_the_choices(box, repo):
    log = box.worktree(repo, "log")
    box.worktree(repo, "login")
    assert box.ctl(repo, "switch", "log").stdout == f"{log}\n"
    ran = box.ctl(repo, "switch", "lo")
    assert (ran.status, ran.code, ran.stdout) == (1, "INVALID_NAME", "")
    assert "log, login" in ran.stderr


def test_an_unknown_name_gets_the_nearest_one_and_the_way_to_create_it(box, repo):
    box.worktree(repo, "login")
    before = worktree_list(box, repo)
    ran = box.ctl(repo, "switch", "logn")
    assert (ran.code, ran.stdout) == ("NOT_FOUND", "")
    assert "login" in ran.stderr
    assert "`worktreectl switch -c logn` creates it" in ran.stderr
    assert box.ctl(repo, "switch", "").code == "NOT_FOUND"
    assert worktree_list(box, repo) == before


def test_a_command_runs_in_the_worktree_but_never_by_a_prefix(box, repo):
    made = box.ctl(repo, "create", "login", "--json").json
    tell = ["sh", "-c", 'echo "$PWD $WORKTREE_PORT_OFFSET $*"; exit 7', "sh", "-c", "--tmux"]
    ran = box.ctl(repo, "switch", "login", "--", *tell)
    expected = f"{made['path']} {made['portOffset']} -c --tmux\n"
    assert (ran.status, ran.stdout, ran.stderr) == (7, expected, "")
    assert box.ctl(made["path"], "switch", "--", "pwd").stdout == f"{repo}\n"
    ran = box.ctl(repo, "switch", "log", "--", *tell)
    assert (ran.code, ran.stdout) == ("NOT_FOUND", "")
    assert "give the whole id, such as login" in ran.stderr


def test_c_creates_and_sets_up_once_and_then_goes_back(box, repo):
    write(repo / ".env", "SECRET=1\n")
    box.git(repo, "config", "worktreed.postSetup", f"echo ran >> {box.root}/setups")
    tree = repo / ".claude/worktrees/login"
    first = box.ctl(repo, "switch", "-c", "fix/login", "--", "cat", ".env")
    assert (first.stdout, "Created login" in first.stderr) == ("SECRET=1\n", True)
    for name in ("fix/login", "login"):
        again = box.ctl(repo, "switch", "-c", name)
        assert (again.stdout, again.stderr) == (f"{tree}\n", "")
    assert (box.root / "setups").read_text() == "ran\n"
    assert box.git(tree, "branch", "--show-current") == "fix/login"


def test_with_c_a_prefix_is_a_new_name(box, repo):
    box.worktree(repo, "login")
    result = box.ctl(repo, "switch", "-c", "log", "--json").json
    assert (result["id"], result["created"]["newBranch"]) == ("log", True)


@pytest.mark.parametrize(
    ("setting", "flags", "is_set_up"),
    [(None, ["--no-setup"], False), ("false", [], False), ("false", ["--setup"], True)],
)
def test_setup_can_be_turned_off(box, repo, setting, flags, is_set_up):
    write(repo / ".env", "SECRET=1\n")
    if setting:
        box.git(repo, "config", "worktreed.setup", setting)
    assert box.ctl(repo, "switch", "-c", "w", *flags).status == 0
    assert (repo / ".claude/worktrees/w/.env").exists() == is_set_up


def test_a_failed_setup_runs_nothing_and_is_told_on_the_next_visit(box, repo):
    box.git(repo, "config", "worktreed.postSetup", "false")
    ran = box.ctl(repo, "switch", "-c", "w", "--", "echo", "ran")
    assert (ran.status, ran.stdout) == (1, "")
    assert "SETUP_FAILED" in ran.stderr
    ran = box.ctl(repo, "switch", "-c", "w", "--", "echo", "ran")
    assert ran.stdout == "ran\n"
    assert "did not finish. To resume it: worktreectl setup w" in ran.stderr


def test_setup_asked_of_an_existing_worktree_says_that_it_did_nothing(box, repo):
    box.worktree(repo)
    assert "worktreectl setup w" in box.ctl(repo, "switch", "-c", "w", "--setup").stderr


@pytest.mark.parametrize(
    "args", ["-c", "-c -", "w --base main", "w --setup", "w --no-fetch", "-c a..b", "-c w x"]
)
def test_bad_usage_leaves_nothing_behind(box, repo, args):
    before = worktree_list(box, repo)
    ran = box.ctl(repo, "switch", *args.split())
    assert (ran.status > 0, ran.stdout, "hint: " in ran.stderr) == (True, "", True)
    assert worktree_list(box, repo) == before


def test_nothing_runs_in_a_worktree_that_is_still_being_created(box, repo):
    gate = box.gate()
    script(repo / ".git/hooks/post-checkout", gate.shell)
    creating = box.popen("worktreectl", "create", "w", cwd=repo)
    gate.wait()
    for flags, code in (([], "LOCKED"), (["-c"], "BRANCH_CONFLICT")):
        ran = box.ctl(repo, "switch", *flags, "w", "--", "echo", "ran")
        assert (ran.code, ran.stdout) == (code, "")
    gate.open()
    assert creating.wait(DEADLINE_S) == 0


def test_a_worktree_whose_folder_is_gone_is_not_created_again(box, repo):
    shutil.rmtree(box.worktree(repo))
    ran = box.ctl(repo, "switch", "-c", "w")
    assert (ran.code, "is missing" in ran.stderr) == ("NOT_FOUND", True)


def test_the_method_gives_what_the_command_gives(box, repo, client):
    made = client.call("switch", path=repo, name="fix/login", create=True, setup=False)
    assert made["created"]["path"] == made["path"]
    found = client.call("switch", path=repo, name="log")
    assert found == {**made, "created": None} == box.ctl(repo, "switch", "log", "--json").json
    with pytest.raises(RpcError, match="not found"):
        client.call("switch", path=repo, name="log", exact=True)


def test_a_dash_is_the_previous_worktree(box, repo):
    a, b = box.worktree(repo, "a"), box.worktree(repo, "b")
    ran = box.ctl(repo, "switch", "-")
    assert (ran.code, "no previous worktree" in ran.stderr) == ("NOT_FOUND", True)
    box.ctl(a, "switch", "b")
    assert box.ctl(b, "switch", "b").status == 0
    assert box.ctl(b, "switch", "-").stdout == f"{a}\n"
    assert box.ctl(a, "switch", "-", "--", "pwd").stdout == f"{b}\n"
    box.git(repo, "worktree", "remove", b)
    ran = box.ctl(a, "switch", "-")
    assert (ran.code, f"is gone: {b}" in ran.stderr) == ("NOT_FOUND", True)


def test_each_terminal_and_repository_has_its_own_previous_worktree(box, repo):
    a, b, c = (box.worktree(repo, name) for name in "abc")
    other = box.repo("other")
    box.worktree(other, "elsewhere")
    line = (
        f'cd "$(worktreectl switch b)"; worktreectl -C {shlex.quote(str(other))} switch elsewhere; '
        'echo switched; read _; echo "back=$(worktreectl switch -)="'
    )
    terminal = Terminal(box, a, "sh", "-c", line)
    terminal.expect("switched")
    assert box.ctl(c, "switch", "b").stdout == f"{b}\n"
    terminal.type("\n")
    terminal.expect(f"back={a}=")


def test_a_history_that_is_damaged_or_cannot_be_written_does_not_stop_a_switch(box, repo):
    tree = box.worktree(repo)
    box.ctl(repo, "switch", "w")
    (history,) = box.root.rglob("switches/recent.json")
    history.write_text("\0\0")
    assert box.ctl(repo, "switch", "w").stderr == ""
    assert box.ctl(tree, "switch", "-").stdout == f"{repo}\n"
    shutil.rmtree(history.parent)
    history.parent.write_text("")
    ran = box.ctl(repo, "switch", "w")
    assert (ran.stdout, "`switch -` will not lead back" in ran.stderr) == (f"{tree}\n", True)


def test_a_new_task_is_reported_in_few_lines(box, repo):
    write(repo / ".git/info/exclude", ".env\ndata\n")
    write(repo / ".env", "SECRET=1\n")
    write(repo / "data/rows", "1\n")
    *details, summary = box.ctl(repo, "switch", "-c", "w").stderr.splitlines()
    assert (details, summary.startswith("Created w: ")) == (["Copied .env", "Linked data"], True)


def test_a_second_branch_with_the_same_id_can_follow_the_hint_and_be_resumed(box, repo):
    box.ctl(repo, "switch", "-c", "fix/login")
    assert "another --id" in box.ctl(repo, "switch", "-c", "feat/login").stderr
    for _ in range(2):
        ran = box.ctl(repo, "switch", "-c", "feat/login", "--id", "other")
        assert ran.stdout == f"{repo}/.claude/worktrees/other\n"


@pytest.mark.parametrize("name", ["..", "login/", "a b", "/absent", ""])
def test_a_name_that_no_branch_can_have_is_not_offered_for_creation(box, repo, name):
    ran = box.ctl(repo, "switch", name)
    assert (ran.code, "switch -c" in ran.stderr) == ("NOT_FOUND", False)


@pytest.mark.parametrize("command", ["switch", "run", "create"])
def test_a_command_without_its_dashes_gets_the_way_to_write_it(box, repo, command):
    ran = box.ctl(repo, command, "w", "npm", "test", "--watch")
    assert (ran.status, "put `--` before it" in ran.stderr) == (2, True)
