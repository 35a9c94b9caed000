"""The state of a real agent's session follows what the agent and the person do."""

import os
import signal
import time

import pytest

from tests.real_agents.rig.agents import AGENTS, update_json
from tests.real_agents.rig.recorder import Recorder
from tests.real_agents.rig.runs import wait_until
from tests.real_agents.rig.steps import ApiError, Hold, Question, Shell, Subagent, Tool
from tests.support.processes import wait_for_exit
from worktreed.agents.catalog import HOOKS_BY_AGENT

ESC = "\x1b"
PERMISSION_BY_AGENT = {
    "claude": "permission: Bash",
    "codex": "permission: Bash",
    "gemini": "permission: Shell",
    "copilot": "permission",
}
KIND_BY_EVENT_NAME = {
    **dict.fromkeys(("UserPromptSubmit", "BeforeAgent"), "prompt"),
    **dict.fromkeys(("Stop", "AfterAgent"), "stop"),
    "PermissionRequest": "permission",
    "StopFailure": "failure",
    "Interrupt": "interrupt",
}


def kind_of(event):
    """The name under which an event is recorded, or None if the fast tests do not need it."""
    match event:
        case {
            "hook_event_name": "PostToolUse",
            "tool_name": "AskUserQuestion" | "request_user_input",
        }:
            return "answer"
        case {"tool_name": "AskUserQuestion" | "request_user_input"} | {
            "details": {"type": "ask_user"}
        }:
            return "question"
        case {"notification_type": "ToolPermission" | "permission_prompt"}:
            return "permission"
        case {"notification_type": "idle_prompt"}:
            return "idle reminder"
        case {"hook_event_name": "Stop", "background_tasks": [_, *_] as tasks}:
            has_subagent = any(each["type"] == "subagent" for each in tasks)
            return "stop beside a subagent" if has_subagent else "stop beside a server"
        case {"prompt": str(prompt)} if prompt.startswith("<task-notification>"):
            return "own prompt"
        case {"prompt_response": "[no response text]"}:
            return "failure"
    return KIND_BY_EVENT_NAME.get(event.get("hook_event_name"))


class Person:
    """Someone who runs an agent in a terminal, and keeps looking at the state of its session."""

    def __init__(self, lab, name, steps, *, is_asked=False):
        self._lab, self._name, self._state = lab, name, "idle"
        if is_asked:
            lab.agents[name].turn_on_asking()
        names = {event for event, _ in HOOKS_BY_AGENT[name].state_events}
        self._recorder = Recorder(
            lab, name, names | ({"Notification"} if name == "claude" else set())
        )
        lab.install(name)
        self._daemon = lab.box.serve()
        permissions = lab.agents[name].asking_permissions if is_asked else None
        self.run = lab.start(name, steps, terminal=True, permissions=permissions)

    def agents(self):
        return self._daemon.call("list", path=self._lab.repo)["worktrees"][0]["agents"]

    def sees(self, state, detail=None):
        """Wait for this state, and fail if a wrong one is shown on the way from the one before.

        On a busy machine an event can be so late that it seems lost, which gives `unknown`.
        """

        def is_shown():
            (agent,) = self.agents()
            assert agent["state"] in (self._state, "working", "unknown", state), agent
            return (agent["state"], agent["detail"]) == (state, detail)

        self.run.wait_until(is_shown)
        self._state = state

    def is_asked(self, detail, text, since=0):
        self.run.expect(text, since)
        self.sees("waiting", detail)
        # Agents ignore keys for a moment after a dialog opens, and worktreed takes a process that
        # starts in that moment for another hook.
        asked = self.agents()[0]["stateSince"]
        wait_until(lambda: time.time() > asked + 2)

    def presses(self, key, *, until):
        """Press the key again if Copilot CLI asks for that, or if a busy agent has dropped it."""
        pressed_at, shown = 0, len(self.run.output)

        def has_effect():
            nonlocal pressed_at, shown
            if until():
                return True
            if time.monotonic() - pressed_at > 20 or "again to" in self.run.output[shown:]:
                pressed_at, shown = time.monotonic(), len(self.run.output)
                self.run.press(key)
            return False

        self.run.wait_until(has_effect)

    def interrupts(self):
        self.presses(ESC, until=lambda: self.agents()[0]["state"] == "idle")
        self.sees("idle")
        self.run.script.finished.set()

    def has_sent(self, kind):
        return kind in self._recorder.first_of_each_kind(kind_of)

    def check_recorded(self, suffix, kinds):
        self.run.wait_until(lambda: all(map(self.has_sent, kinds)))
        sent = self._recorder.first_of_each_kind(kind_of)
        self._recorder.check({kind: sent[kind] for kind in kinds}, suffix)

    def restarts_daemon(self):
        pid = self._daemon.call("daemon.status")["pid"]
        os.kill(pid, signal.SIGKILL)
        wait_for_exit(pid)
        self._daemon = self._lab.box.serve()


@pytest.mark.parametrize("name", AGENTS)
def test_the_state_follows_permissions_questions_and_a_restart_of_the_daemon(lab, name):
    asking, started, go_on = lab.agents[name].shown_when_asking, lab.repo / "a", lab.repo / "b"
    command = Shell("touch a; until test -e b; do sleep 0.2; done", needs_permission=True)
    before, after = Hold(), Hold()
    person = Person(lab, name, [before, command, Question(), after], is_asked=True)
    run = person.run.wait_at(before)
    person.sees("working")
    task = run.script.prompt

    before.release()
    person.is_asked(PERMISSION_BY_AGENT[name], asking)
    waiting = person.agents()
    person.restarts_daemon()
    assert person.agents() == waiting
    person.presses("\r", until=started.exists)
    person.sees("working")

    go_on.touch()
    person.is_asked("question", "blue")
    person.presses("\r", until=after.reached.is_set)
    person.sees("working")
    after.release()
    person.sees("done")
    answer = [] if name == "gemini" else ["answer"]
    person.check_recorded("-asking", ["prompt", "permission", "question", *answer, "stop"])

    shown = len(run.output)
    run.prompt([Shell("touch denied", needs_permission=True)])
    person.is_asked(PERMISSION_BY_AGENT[name], asking, shown)
    person.interrupts()
    assert not (lab.repo / "denied").exists()

    # Copilot CLI drops what is typed for some time after a refusal.
    if name != "copilot":
        run.prompt([thinking := Hold()]).wait_at(thinking)
        person.sees("working")
    assert person.agents()[0]["task"] == task
    run.kill()
    wait_until(lambda: person.agents() == [])


def test_claude_goes_on_working_after_a_refusal_that_says_what_to_do_instead(lab):
    person = Person(lab, "claude", [Shell("touch denied"), after := Hold()], is_asked=True)
    person.is_asked("permission: Bash", "proceed?")
    # The up arrow leads to the last choice, which is "No", and Tab opens a line for the reason.
    shown = len(person.run.output)
    person.run.press("\x1b[A")
    person.run.expect("\u276f", shown).press("\t")
    person.run.expect("differently", shown).enter("leave-it", after.reached.is_set)
    person.sees("working")
    assert not (lab.repo / "denied").exists()


@pytest.mark.parametrize("name", AGENTS)
def test_the_state_follows_a_subagent_an_error_and_esc(lab, name):
    steps = [Subagent([in_subagent := Hold()], waits=False)]
    if name == "claude":
        steps.insert(0, Tool("Bash", {"command": "tail -f /dev/null", "run_in_background": True}))
        update_json(lab.home / ".claude.json", {"messageIdleNotifThresholdMs": 1000})
    person = Person(lab, name, steps)
    run = person.run.wait_at(in_subagent)
    if name != "gemini":
        run.wait_for_turn().wait_until(lambda: has_ended_main_turn(lab))
    assert [agent["state"] for agent in person.agents()] == ["working"]

    asked = len(run.script.requests)
    in_subagent.release()
    person.sees("done")
    if name != "codex":
        assert len(run.script.requests) > asked, "it was done before it had read the result"
    if name == "claude":
        run.wait_until(lambda: person.has_sent("idle reminder"))
        person.sees("done")

    run.prompt([ApiError()])
    person.sees("failed")
    run.prompt([thinking := Hold()]).wait_at(thinking)
    person.sees("working")
    person.interrupts()
    if name == "copilot":
        # It puts the prompt back for editing, and cuts the turn out of its transcript.
        (transcript,) = lab.home.glob(".copilot/session-state/*/events.jsonl")
        run.wait_until(lambda: run.script.prompt not in transcript.read_text())
        person.sees("idle")
    beside = ["stop beside a subagent", "stop beside a server"]
    kinds_by_agent = {
        "claude": [*beside, "own prompt", "idle reminder", "failure"],
        "codex": ["interrupt"],
        "gemini": ["failure"],
    }
    if name in kinds_by_agent:
        person.check_recorded("-ending", kinds_by_agent[name])


def test_claude_in_a_terminal_has_a_state_without_any_hook(lab):
    def states():
        return [(each["state"], each["session"], each["task"]) for each in lab.agents_in()]

    run = lab.start("claude", [thinking := Hold()], terminal=True).wait_at(thinking)
    run.wait_until(lambda: states() == [("working", None, None)])
    thinking.release()
    run.wait_until(lambda: states() == [("done", None, None)])


def has_ended_main_turn(lab):
    """Whether our hook has stored the end of the turn, which no answer may show yet."""
    files = lab.box.state.glob("sessions/[0-9]*")
    return any('"state":"done"' in file.read_text() for file in files if file.name.isdigit())
