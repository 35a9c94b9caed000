"""`worktreed.notify`: when it fires, what its command is given, and what happens if that fails."""

import json
import shutil
from urllib.parse import unquote

import pytest

from tests.support.doctor import findings
from tests.support.processes import is_running, wait_for_exit
from tests.support.sandbox import script, write
from tests.support.sessions import Session
from tests.support.waiting import wait_for_change, wait_for_log
from worktreed.agents.current_state import CurrentState
from worktreed.agents.session_state import SessionState
from worktreed.agents.turns import Turn
from worktreed.status.notified_states import FollowedSession, advanced
from worktreed.status.notify_command import Notification, desktop_argv
from worktreed.system import desktop

BUS = "DBUS_SESSION_BUS_ADDRESS"
# The bus lists no services, so it starts no program of the machine's.
BUS_CONFIG = """<busconfig><type>session</type><listen>{address}</listen>
<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
</policy></busconfig>"""
# Debian's own Python runs this. It prints the title and the body of each notification.
DESKTOP = """
import json, dbus, dbus.service
from dbus.mainloop.glib import DBusGMainLoop
from gi.repository import GLib
NAME = "org.freedesktop.Notifications"
class Desktop(dbus.service.Object):
    @dbus.service.method(NAME, out_signature="ssss")
    def GetServerInformation(self):
        return "test", "test", "1", "1.2"
    @dbus.service.method(NAME, in_signature="susssasa{sv}i", out_signature="u")
    def Notify(self, app, id, icon, title, body, actions, hints, timeout):
        print(json.dumps([title, body]), flush=True)
        return 1
bus = dbus.SessionBus(mainloop=DBusGMainLoop())
held = Desktop(bus, "/org/freedesktop/Notifications"), dbus.service.BusName(NAME, bus)
print("ready", flush=True)
GLib.MainLoop().run()
"""


class Notified:
    """Sets a command that adds one line to a file for each notification."""

    def __init__(self, box, repo):
        self._box, self._file = box, write(box.root / "notified/lines", "")
        command = f'echo "$WORKTREE_ID $AGENT_NAME $AGENT_STATE $AGENT_DETAIL" >> {self._file}'
        box.git(repo, "config", "worktreed.notify", command)
        self._taken = 0

    def _new(self):
        return [line.strip() for line in self._file.read_text().splitlines()[self._taken :]]

    def settled(self):
        """The new lines, once the daemon has sent all that is due."""
        self._box.connect().call("daemon.settle")
        self._taken += len(new := self._new())
        return new

    def awaited(self):
        """The new lines, once there is one."""
        self._taken += len(new := wait_for_change(self._file.parent, self._new))
        return new


@pytest.fixture
def notified(box, repo):
    return Notified(box, repo)


def finish_a_turn(box, tree, **options):
    session = Session(box, tree, **options)
    session.prompt()
    session.finish_turn()
    return session


@pytest.mark.parametrize(
    ("format", "tool"), [("claude", "Bash"), ("codex", "Bash"), ("gemini", "Shell")]
)
def test_it_fires_once_each_time_that_a_session_needs_the_person(box, repo, notified, format, tool):
    session = Session(box, box.worktree(repo), format=format)
    session.prompt()
    assert notified.settled() == []
    for _ in range(2):
        session.ask_permission()
        assert notified.settled() == [f"w {format} waiting permission: {tool}"]
        session.end_call()
    session.finish_turn()
    assert notified.settled() == [f"w {format} done"]
    session.prompt()
    session.interrupt()
    assert notified.settled() == []
    session.prompt()
    session.fail_turn()
    assert notified.settled() == [f"w {format} failed error: rate_limit"]


def test_a_reminder_a_repeated_event_and_the_end_of_the_session_are_no_news(box, repo, notified):
    session = Session(box, repo)
    session.prompt()
    for _ in range(2):
        session.ask_permission()
    session.send("Notification", notification_type="permission_prompt")
    assert notified.settled() == ["repo claude waiting permission: Bash"]
    for _ in range(2):
        session.finish_turn()
    session.send("Notification", notification_type="idle_prompt")
    session.send("SessionEnd")
    assert notified.settled() == ["repo claude done"]


@pytest.mark.parametrize("prompts_itself", [True, False])
def test_done_is_told_only_when_the_last_subagent_has_ended(box, repo, notified, prompts_itself):
    session = Session(box, repo)
    session.prompt()
    subagent = session.subagent()
    running = [{"type": "subagent", "id": subagent.fields["agent_id"]}]
    session.finish_turn(background_tasks=running)
    assert notified.settled() == []
    if prompts_itself:
        session.prompt("<task-notification>")
    subagent.send("SubagentStop")
    if prompts_itself:
        session.finish_turn()
    assert notified.awaited() == ["repo claude done"]
    assert notified.settled() == []


def test_claude_is_given_time_to_prompt_itself_after_its_last_subagent():
    before = Turn(SessionState.DONE, began=1, subagents={"a": ""})
    last = FollowedSession(1, "s", "claude", "claude", "/r", "/r/.git", turn=before)
    found = []
    for now in (100, 101, 110):
        last = advanced(
            last, Turn(SessionState.DONE, began=1), CurrentState(SessionState.DONE), now
        )
        found.append(last.state)
    assert found == ["working", "working", "done"]


def test_claude_is_done_when_its_own_status_says_so(box, repo, notified):
    session = Session(box, repo)

    def set_status(status, at):
        fields = {"sessionId": session.id, "status": status, "statusUpdatedAt": at}
        path = box.home / f".claude/sessions/{session.host.pid}.json"
        write(path, json.dumps({**fields, "entrypoint": "cli"}))

    set_status("idle", 1000)
    session.prompt()
    set_status("busy", 20000)
    session.ask_permission()
    set_status("waiting", 300000)
    assert notified.awaited() == ["repo claude waiting permission: Bash"]
    set_status("busy", 4000000)
    session.end_call()
    set_status("busy", 50000000)
    session.finish_turn()
    set_status("idle", 600000000)
    assert notified.awaited() == ["repo claude done"]
    assert notified.settled() == []


def test_a_restart_of_the_daemon_repeats_nothing(box, repo, notified):
    done, waiting = finish_a_turn(box, repo), Session(box, repo, format="codex")
    waiting.prompt()
    waiting.ask_question()
    assert sorted(notified.settled()) == ["repo claude done", "repo codex waiting question"]
    assert box.ctl(repo, "daemon", "stop").status == 0
    done.finish_turn()
    assert notified.settled() == []
    waiting.finish_turn()
    assert notified.settled() == ["repo codex done"]


def test_it_fires_without_the_daemon_and_forgets_crashed_sessions(box, repo, notified):
    box.env["WORKTREED_NO_DAEMON"] = "1"
    finish_a_turn(box, repo).host.kill()
    assert notified.awaited() == ["repo claude done"]
    session = finish_a_turn(box, repo, format="codex")
    assert notified.awaited() == ["repo codex done"]
    followed = json.loads((box.state / "notified.json").read_text())
    assert [each["id"] for each in followed] == [session.id]
    wait_for_change(box.state, lambda: len(box.log("notify.sent")) == 2)
    assert not box.socket.exists()


def test_only_a_repository_with_the_setting_notifies_and_no_prompt_is_kept(box, repo, notified):
    finish_a_turn(box, other := box.repo("other"))
    assert findings(box.ctl(other, "doctor", "--json"), "notify") == []
    write(box.state / "notified.json", "rubbish")
    session = Session(box, repo)
    session.prompt("a secret")
    session.finish_turn()
    assert notified.settled() == ["repo claude done"]
    assert "secret" not in (box.state / "notified.json").read_text()


def test_a_name_reaches_the_command_only_through_its_environment(box, repo):
    tree = box.worktree(repo, "-x $(touch ~) `false`; 'é\" {WORKTREE_ID}\n", "odd")
    shown = write(box.root / "shown", "")
    command = f'printf "%s\\0" "$WORKTREE_ID" "$WORKTREE_PATH" "$PWD" "$#" > {shown}'
    box.git(repo, "config", "worktreed.notify", command)
    finish_a_turn(box, tree)
    wait_for_log(box, "notify.sent")
    assert shown.read_text().split("\0") == [tree.name, str(tree), "/", "0", ""]


def test_an_agent_that_the_command_starts_notifies_nobody(box, repo, notified):
    given = box.root / "given"
    box.git(other := box.repo("other"), "config", "worktreed.notify", f"env > {given}")
    finish_a_turn(box, other)
    wait_for_log(box, "notify.sent")
    assert "WORKTREED_NOTIFYING=1" in given.read_text().splitlines()
    box.env["WORKTREED_NOTIFYING"] = "1"
    finish_a_turn(box, repo)
    assert notified.settled() == []


def test_a_hanging_command_delays_no_hook_request_or_other_notification(box, repo):
    gate, after = box.gate(), box.root / "after/done"
    command = f"if [ $AGENT_STATE = waiting ]; then {gate.shell}; else touch {after}; fi"
    box.git(repo, "config", "worktreed.notify", command)
    box.env["WORKTREED_NOTIFY_TIMEOUT"] = "600"
    after.parent.mkdir()
    session = Session(box, repo)
    session.prompt()
    session.ask_permission()
    hanging = gate.wait()
    session.finish_turn()
    wait_for_change(after.parent, after.exists)
    assert box.ctl(repo, "wait").stdout == "repo done\n"
    assert is_running(hanging)
    assert box.ctl(repo, "daemon", "stop").status == 0
    wait_for_exit(hanging)
    assert "the daemon stopped" in wait_for_log(box, "notify.failed")["cause"]


@pytest.mark.parametrize(
    ("command", "timeout", "cause"),
    [("echo no such chat >&2; exit 3", 600, "no such chat"), ("sleep 600", 0.1, "after 0.1 s")],
)
def test_a_failure_is_in_the_log_and_in_doctor(box, repo, command, timeout, cause):
    box.git(repo, "config", "worktreed.notify", command)
    box.env["WORKTREED_NOTIFY_TIMEOUT"] = str(timeout)
    finish_a_turn(box, repo)
    assert cause in wait_for_log(box, "notify.failed")["cause"]
    (found,) = findings(box.ctl(repo, "doctor", "--json"), "notify")
    assert (found["status"], cause in found["detail"]) == ("warn", True)
    del box.env["WORKTREED_NOTIFY_TIMEOUT"]
    box.git(repo, "config", "worktreed.notify", "exit 0")
    finish_a_turn(box, repo)
    wait_for_log(box, "notify.sent")
    (found,) = findings(box.ctl(repo, "doctor", "--json"), "notify")
    assert found["status"] == "ok"


def test_doctor_warns_if_the_desktops_program_is_missing(box, repo):
    box.git(repo, "config", "worktreed.notify", "desktop")
    (folder := box.root / "only-git").mkdir()
    (folder / "git").symlink_to(shutil.which("git"))
    ran = box.ctl(repo, "doctor", "--json", "--no-daemon", env={"PATH": folder})
    (found,) = findings(ran, "notify")
    assert (found["status"], "notify-send is not on PATH" in found["detail"]) == ("warn", True)


def start_desktop(box, socket):
    """Start a private bus with a server of notifications. Return the server and the address."""
    for program in ("notify-send", "dbus-daemon"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    if box.run("sh", "-c", "/usr/bin/python3 -c 'import dbus, gi'", check=False).status:
        pytest.skip("python3-dbus or python3-gi is not installed")
    address = f"unix:path={socket}"
    config = write(box.root / "bus.conf", BUS_CONFIG.format(address=address))
    bus = box.popen("dbus-daemon", "--nofork", "--print-address", f"--config-file={config}")
    assert bus.stdout.readline(), bus.stderr.read()
    server = box.popen("/usr/bin/python3", "-c", DESKTOP, env={BUS: address}, text=True)
    assert server.stdout.readline() == "ready\n", server.stderr.read()
    return server, address


@pytest.mark.parametrize("known_to", ["agent", "daemon", "nobody"])
def test_the_desktop_is_reached_whoever_knows_its_bus(box, repo, known_to):
    socket = box.root / ("run/bus" if known_to == "nobody" else "desktop-bus")
    server, address = start_desktop(box, socket)
    box.git(repo, "config", "worktreed.notify", "desktop")
    box.fork_daemon(box.environment({BUS: address if known_to == "daemon" else None}))
    if known_to == "agent":
        box.env[BUS] = address
    finish_a_turn(box, box.worktree(repo, "--help <b>&\\n\x1b", "odd"))
    box.connect().call("daemon.settle")
    assert (box.log("notify.failed"), len(box.log("notify.sent"))) == ([], 1)
    assert json.loads(server.stdout.readline()) == [
        "--help <b>&\\n\\x1b: claude is done",
        f"{box.root}/--help &lt;b&gt;&amp;\\n\\x1b",
    ]


def test_a_desktop_without_a_server_is_a_failure(box, repo):
    server, _ = start_desktop(box, box.root / "run/bus")
    server.kill()
    server.wait()
    box.git(repo, "config", "worktreed.notify", "desktop")
    finish_a_turn(box, repo)
    assert "the command failed" in wait_for_log(box, "notify.failed")["cause"]


def test_a_shell_command_of_a_service_is_given_the_address_of_the_bus(box, repo):
    socket, shown = write(box.root / "run/bus"), box.root / "shown"
    box.git(repo, "config", "worktreed.notify", f'printf %s "${BUS}" > {shown}')
    finish_a_turn(box, repo)
    wait_for_log(box, "notify.sent")
    assert unquote(shown.read_text()) == f"unix:path={socket}"


def test_on_macos_the_text_is_an_argument_and_no_part_of_the_script(box, monkeypatch):
    monkeypatch.setattr(desktop, "IS_MACOS", True)
    program = script(box.root / "bin/osascript", "")
    news = Notification('/a/-e" & beep & "', "claude", "waiting", "question")
    argv = desktop_argv(news, {"PATH": str(program.parent)})
    assert argv[0] == str(program)
    assert argv[-3:] == ["--", '-e" & beep & ": claude is waiting', "question"]
    assert "beep" not in " ".join(argv[:-2])
