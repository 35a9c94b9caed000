"""`status`, and `worktreectl` alone, on real repositories."""

import re
import shutil

import pytest

from tests.support.hooks import send
from tests.support.sandbox import write
from tests.support.sessions import Session
from tests.support.terminal import Terminal

HOSTILE = "[bold]x[/] \x1b[2J\u202e"


def rows(text):
    """Each row's cells after the id, by id."""
    cells = (re.split(r"  +", line) for line in text.splitlines()[1:])
    return {id: rest for id, *rest in cells}


def test_the_agent_that_waits_comes_first_with_its_counts_and_its_task(box, repo, on_terminal):
    ready, login = box.worktree(repo, "ready"), box.worktree(repo, "login")
    box.commit(ready, "r", "1\n2\n")
    box.commit(login, "l", "1\n2\n3\n")
    write(login / "f", "")
    session = Session(box, login)
    session.send("UserPromptSubmit", prompt="Fix the redirect\nand more")
    session.send("PermissionRequest", tool_name="Bash")
    shown = rows(on_terminal(repo, "status", columns=200, NO_COLOR="1"))
    assert list(shown) == ["login", "ready", "repo (here)"]
    _, agent, *others = shown["login"]
    assert re.fullmatch(r"claude waiting \d+[sm]", agent)
    assert others == ["+1", "+3 -1 *1", "permission: Bash", "Fix the redirect"]
    assert shown["ready"] == ["ready", "-", "+1", "+2", "ready to land"]


def test_piped_it_is_one_plain_line_for_each_worktree_with_or_without_the_daemon(box, repo):
    ids = ["x" * 120, "語" * 50, "a\nb"]
    for number, id in enumerate(ids):
        box.worktree(repo, id, f"b{number}")
    ran = box.ctl(repo, "status")
    assert (ran.status, ran.stderr) == (0, "")
    assert set(rows(ran.stdout)) == {"repo (here)", "x" * 120, "語" * 50, "a\\nb"}
    assert "\x1b" not in ran.stdout
    assert box.ctl(repo, "status", "--no-daemon").stdout == ran.stdout


def test_detached_worktrees_and_those_with_one_id_look_different(box, repo, on_terminal):
    commits = []
    for folder in ("a/x/same", "b/x/same", "c/same"):
        commits.append(box.commit(repo)[:7])
        box.git(repo, "worktree", "add", "-q", "--detach", box.root / folder)
    shown = rows(on_terminal(box.root / "c/same", "status", NO_COLOR="1"))
    labels = ["same (in a/x)", "same (in b/x)", "same (in c, here)"]
    assert [shown[label][-1] for label in labels] == [f"detached at {each}" for each in commits]


def test_what_cannot_be_read_is_never_shown_as_clean(box, on_terminal):
    bare = box.clone()[1]
    shutil.rmtree(box.worktree(bare, "gone"))
    box.worktree(bare, "damaged")
    write(bare / "worktrees/damaged/index", "rubbish")
    shown = rows(on_terminal(bare, "status", columns=200, NO_COLOR="1"))
    assert shown["gone"] == ["-", "?", "?", "missing"]
    assert shown["damaged"][:3] == ["-", "?", "?"]
    assert shown["damaged"][3].startswith("unreadable: ")
    assert list(shown.values())[-1] == ["-", "-", "-", "bare repository"]


def test_a_prompt_and_a_name_stay_text_and_colour_adds_nothing(box, repo, on_terminal):
    tree = box.worktree(repo, HOSTILE.replace("/", ""), "odd")
    Session(box, tree).send("UserPromptSubmit", prompt="[red]y[/red] \x1b[2J")
    for columns in (80, 200):
        plain = on_terminal(repo, "status", columns=columns, NO_COLOR="1")
        coloured = on_terminal(repo, "status", columns=columns)
        assert "\x1b" not in plain
        assert "[bold]x[] \\x1b[2J\\u202e" in plain
        assert "\x1b[1m" in coloured
        without_colour = re.sub(r"\x1b\[[\d;]*m", "", coloured)
        assert re.findall(r"[^\s\d]+", without_colour) == re.findall(r"[^\s\d]+", plain)
    assert "[red]y[/red]" in plain


def test_an_agent_without_hooks_gets_a_hint_on_a_terminal(box, repo, on_terminal):
    box.stand_in(repo, "codex")
    box.stand_in(repo, "aider")
    box.stand_in(repo, "gemini")
    Session(box, repo)
    assert "codex unknown" in on_terminal(repo, "status", columns=200)
    assert on_terminal(repo, "status", stream="stderr") == (
        "hint: codex has no state until a prompt. If it had one: worktreectl install codex\n"
        "hint: gemini reports no state. To add its hooks: worktreectl install gemini\n"
    )
    assert box.ctl(repo, "status").stderr == ""


def test_cursor_gets_a_hint_only_until_its_hooks_report(box, repo, on_terminal):
    cursor = box.stand_in(repo, "cursor-agent")
    assert on_terminal(repo, "status", stream="stderr").endswith("worktreectl install cursor\n")
    event = {"hook_event_name": "beforeSubmitPrompt", "conversation_id": "c", "prompt": "do it"}
    send(box, cursor, event | {"workspace_roots": [str(repo)]}, "cursor")
    assert "cursor-agent unknown" in on_terminal(repo, "status", columns=200)
    assert on_terminal(repo, "status", stream="stderr") == ""


def test_all_repos_has_a_table_for_each(box, repo):
    assert box.ctl(box.home, "status", "--all-repos").stdout == "No repositories are registered.\n"
    other = box.repo("other")
    for each in (repo, other):
        box.ctl(each, "register")
    tables = box.ctl(box.home, "status", "--all-repos").stdout.split("\n\n")
    assert {table.splitlines()[0] for table in tables} == {f"{repo}:", f"{other}:"}
    assert [len(table.splitlines()) for table in tables] == [3, 3]


def test_worktreectl_alone_is_status_only_on_a_terminal_in_a_repository(box, repo, client):
    usage_error = (
        "OPERATIONAL_ERROR: the following arguments are required: COMMAND\n"
        "hint: see `worktreectl --help`\n"
    )
    piped = box.ctl(repo)
    assert (piped.status, piped.stdout, piped.stderr) == (2, "", usage_error)
    for options in ([], ["--no-daemon"]):
        outside = Terminal(box, box.home, "worktreectl", *options)
        assert (outside.finish(), outside.shown.replace("\r", "")) == (2, usage_error)
        for cwd, directory in ((repo, []), (box.home, ["-C", repo])):
            inside = Terminal(box, cwd, "worktreectl", *directory, *options)
            assert (inside.finish(), "repo (here)" in inside.shown) == (0, True)


@pytest.mark.parametrize("command", ["status", "watch"])
@pytest.mark.parametrize("redirection", [">&-", ">/dev/full"])
def test_output_that_cannot_be_written_is_named_as_the_cause(box, repo, command, redirection):
    ran = box.run("sh", "-c", f"worktreectl {command} {redirection}", cwd=repo, check=False)
    assert ran.status == 2
    assert "output could not be written" in ran.stderr


def test_a_configured_base_that_is_no_branch_is_named_in_a_warning(box, repo):
    box.git(repo, "config", "worktreed.base", "trunk")
    ran = box.ctl(repo, "status")
    assert (ran.status, "worktreed.base is 'trunk', which is no branch" in ran.stderr) == (0, True)
    box.git(repo, "branch", "trunk")
    assert box.ctl(repo, "status").stderr == ""
