"""Each agent's events in, and exactly its envelope out, with exit status 0."""

import json
import os
import signal

import pytest

from tests.support.hooks import event, send
from tests.support.processes import wait_for_exit
from tests.support.recorded_events import load, recorded, recorded_shell
from tests.support.sandbox import write
from worktreed.hooks.formats import EventKind, read_event

NO_OBJECTION = {
    "claude": "",
    "codex": "",
    "copilot": "",
    "gemini": "{}\n",
    "cursor": '{"permission":"allow"}\n',
}
RECORDED_AGENTS = [agent for agent in NO_OBJECTION if agent != "cursor"]


class Mentions:
    def __init__(self, text):
        self._text = text

    def __eq__(self, other):
        return isinstance(other, str) and self._text in other


def shell(agent, command, cwd):
    """Cursor cannot be run in the tests, so its events follow its documentation."""
    if agent == "cursor":
        fields = {"conversation_id": "s1", "workspace_roots": [str(cwd)], "cursor_version": "2"}
        return {"hook_event_name": "beforeShellExecution", "command": command, "cwd": "", **fields}
    return recorded_shell(agent, command, cwd, a_later_field={"x": 1})


def session(agent, name, cwd):
    if agent == "cursor":
        fields = {"conversation_id": "s1", "workspace_roots": [str(cwd)]}
        return {"hook_event_name": f"session{name}", **fields}
    return recorded(agent, name.lower(), cwd)


def denial(agent, why):
    said = {"hookEventName": "PreToolUse", "permissionDecision": "deny"}
    return {
        "gemini": {"decision": "deny", "reason": why},
        "cursor": {"permission": "deny", "user_message": why, "agent_message": why},
    }.get(agent, {"hookSpecificOutput": {**said, "permissionDecisionReason": why}})


@pytest.fixture
def me(box, repo):
    write(repo / "f", "edited\n")
    return box.stand_in(repo)


@pytest.mark.parametrize(
    ("agent", "flags"), [*((agent, []) for agent in NO_OBJECTION), ("cursor", ["--no-daemon"])]
)
def test_a_whole_session(box, repo, me, agent, flags):
    def answer(given):
        ran = send(box, me, given, agent, *flags)
        assert (ran.status, ran.stderr) == (0, "")
        return ran.stdout

    marker = repo / f".git/.claude-session-{me.pid}"
    nothing_to_say = "{}\n" if agent in ("gemini", "cursor") else ""
    assert answer(session(agent, "Start", repo)) == nothing_to_say
    assert marker.exists()
    assert answer(shell(agent, "git reset --hard", repo)) == NO_OBJECTION[agent]

    who = Mentions(f"aider (pid {box.stand_in(repo, 'aider').pid})")
    context = {"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": who}}
    greeting = {"cursor": {"additional_context": who}, "copilot": {"additionalContext": who}}.get(
        agent, context
    )
    assert json.loads(answer(session(agent, "Start", repo))) == greeting
    assert json.loads(answer(shell(agent, "git reset --hard", repo))) == denial(agent, who)
    assert answer(shell(agent, "git stash list", repo)) == NO_OBJECTION[agent]

    box.git(repo, "config", "worktreed.guard", "warn")
    to_model = {"hookEventName": "PreToolUse", "additionalContext": who}
    assert json.loads(answer(shell(agent, "git reset --hard", repo))) == {
        "claude": {"hookSpecificOutput": to_model, "systemMessage": who},
        "copilot": {"hookSpecificOutput": to_model, "systemMessage": who, "additionalContext": who},
        "cursor": {"permission": "allow", "user_message": who, "agent_message": who},
    }.get(agent, {"systemMessage": who})
    box.git(repo, "config", "worktreed.guard", "off")
    assert answer(shell(agent, "git reset --hard", repo)) == NO_OBJECTION[agent]

    assert answer(session(agent, "End", repo)) == nothing_to_say
    assert not marker.exists()


@pytest.mark.parametrize("agent", RECORDED_AGENTS)
def test_every_recorded_event_is_understood(repo, agent):
    file_by_call = {"write": "new", "edit": "f", "notebook edit": "notes.ipynb"}
    calls = {}
    for kind in load(agent):
        read = read_event(agent, recorded(agent, kind, repo), None)
        moment, _, call = kind.partition(" ")
        expected = {
            "start": EventKind.START,
            "end": EventKind.END,
            "subagent": EventKind.START if call == "start" else EventKind.END,
            "before": EventKind.EDIT if call in file_by_call else EventKind.SHELL,
            "after": EventKind.TOOL_ENDED,
        }
        assert read.kind is expected[moment], kind
        # Gemini CLI does not mark its subagents.
        subagent = "a1" if "subagent" in kind and agent != "gemini" else ""
        assert (read.session, read.subagent, read.cwd) == ("s1", subagent, str(repo)), kind
        files = [str(repo / file_by_call[call])] if call in file_by_call else []
        assert [change.path for change in read.file_changes] == files, kind
        if moment in ("before", "after"):
            assert calls.setdefault(call, read.call) == read.call, kind
    assert len(set(calls.values())) == len(calls) >= 5


def test_cursor_gets_its_own_format_from_a_hook_set_up_for_claude(box, repo, me):
    assert send(box, me, shell("cursor", "ls", repo), "claude").stdout == NO_OBJECTION["cursor"]


def test_a_tool_call_may_name_its_directory_or_give_words(box, repo, me):
    box.stand_in(repo, "aider")
    for tool_input in (
        {"command": "git stash", "dir_path": "repo"},
        {"command": ["git", "stash"], "workdir": str(repo)},
    ):
        given = event("BeforeTool", box.root, tool_name="run_shell_command", tool_input=tool_input)
        assert send(box, me, given, "gemini").json["decision"] == "deny"


def assert_only_warns(ran, text):
    assert ran.status == 0
    assert text in ran.stdout
    assert "worktreed warns: " in ran.stdout
    assert '"deny"' not in json.dumps(ran.json)


@pytest.mark.parametrize("agent", NO_OBJECTION)
def test_an_event_that_calls_for_nothing_is_no_objection(box, repo, me, agent):
    box.stand_in(repo, "aider")
    destructive = shell(agent, "git reset --hard", repo)
    for given in (
        {**destructive, "hook_event_name": "SomethingNew"},
        {**destructive, "hook_event_name": 5, "command": None, "tool_input": [], "cwd": {}},
        {**destructive, "tool_name": "Write"},
        shell(agent, "git reset --hard", box.home),
        shell(agent, "git reset --hard", box.root / "absent"),
    ):
        ran = send(box, me, given, agent)
        assert (ran.status, ran.stdout, ran.stderr) == (0, NO_OBJECTION[agent], ""), given


@pytest.mark.parametrize("agent", NO_OBJECTION)
def test_input_that_cannot_be_read_blocks_nothing_and_says_so(box, repo, me, agent):
    box.stand_in(repo, "aider")
    padded = {**shell(agent, "git reset --hard", repo), "padding": "x" * 10_000_000}
    for given in (b"", b"{not json", b"\xff\0", b"[" * 100_000, b"[1]", b"x" * 10_000_000, padded):
        assert_only_warns(send(box, me, given, agent), "nothing was judged or saved")
    for command in (
        "git reset --hard 'unclosed",
        "$(" * 5000 + "ls" + ")" * 5000,
        "echo \ud800 \0",
    ):
        ran = send(box, me, shell(agent, command, repo), agent)
        assert_only_warns(ran, "could not read all of a command")


def test_a_command_that_would_never_end_is_still_read(box, repo, me):
    command = "f() { f; f; }; f; x=a" + "; x=$x$x" * 100
    assert send(box, me, shell("claude", command, repo)).stdout == ""


def test_a_byte_order_mark_changes_nothing(box, repo, me):
    box.stand_in(repo, "aider")
    given = json.dumps(shell("gemini", "git stash", repo), indent=2).encode("utf-8-sig")
    assert send(box, me, given, "gemini").json["decision"] == "deny"


@pytest.mark.parametrize(
    ("prefix", "flags"),
    [
        ("", ["--bogus"]),
        ("WORKTREED_GIT_TIMEOUT=soon", []),
        ("WORKTREED_GIT_TIMEOUT=soon", ["--no-daemon"]),
        ("WORKTREED_HOOK_TIMEOUT=0", []),
        ("XDG_STATE_HOME=/dev/null/x", ["--no-daemon"]),
        ("GIT_CONFIG_COUNT=bad", []),
    ],
)
def test_a_failure_of_its_own_blocks_nothing_and_is_told(box, repo, me, client, prefix, flags):
    ran = send(box, me, shell("cursor", "git stash", repo), "cursor", *flags, prefix=prefix)
    assert (ran.status, ran.json["permission"]) == (0, "allow")
    assert ran.json["agent_message"].startswith("worktreed warns: ")


@pytest.mark.parametrize("args", [[], ["nobody"]])
def test_bad_usage_is_never_exit_status_2(box, repo, args):
    ran = box.ctl(repo, "hook", *args)
    assert (ran.status, ran.stdout, ran.code) == (1, "", "OPERATIONAL_ERROR")


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGSTOP])
def test_it_does_without_a_dead_or_hung_daemon(box, repo, me, signum):
    box.stand_in(repo, "aider")
    daemon = box.start_daemon()
    os.kill(daemon.pid, signum)
    if signum == signal.SIGKILL:
        wait_for_exit(daemon.pid)
    assert send(box, me, shell("cursor", "ls", repo), "cursor").stdout == NO_OBJECTION["cursor"]
    assert send(box, me, shell("cursor", "git stash", repo), "cursor").json["permission"] == "deny"
