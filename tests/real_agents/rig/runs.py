"""One run of a real agent, headless or on a terminal."""

import contextlib
import os
import re
import signal
import subprocess
import termios
import threading
import time

from tests.support.processes import is_running

# An agent takes many seconds to start on a busy machine.
DEADLINE_S = 150
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|[]P_].*?(\x07|\x1b\\)|.)", re.DOTALL)
# A program may wait for the terminal's answer about the cursor's position, and about its own kind.
_ANSWER_BY_QUERY = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}


def wait_until(condition, describe=lambda: ""):
    """Return the first true value of `condition`. Nothing announces most of what an agent does."""
    deadline = time.monotonic() + DEADLINE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, f"it never happened\n{describe()}"
        time.sleep(0.05)
    return found


def _without_space(text):
    return "".join(text.split())


class Run:
    """The agent is no descendant of the suite, so no agent that runs the suite is above it."""

    def __init__(
        self, network, argv, *, cwd, env, folder, terminal, new_script, script, quit_command
    ):
        self.script, self._new_script, self._quit_command = script, new_script, quit_command
        self._status_file, pid_file = folder / "status", folder / "pid"
        self._output, self._terminal = b"", None
        if terminal:
            ours, theirs = os.openpty()
            termios.tcsetwinsize(theirs, (50, 160))
            self._terminal = ours
        else:
            ours, theirs = os.pipe()
        subprocess.run(
            [
                *network.enter,
                *("setsid", "--fork", "sh", "-c", '"$@"; echo $? > "$0"', self._status_file),
                *("setsid", *(["--ctty"] if terminal else [])),
                *("sh", "-c", 'echo $$ > "$0"; cd "$1" && shift && exec "$@"', pid_file, cwd),
                *argv,
            ],
            cwd="/",
            env=env,
            stdin=theirs if terminal else subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
            check=True,
        )
        os.close(theirs)
        self._reader = threading.Thread(target=self._read, args=[ours], daemon=True)
        self._reader.start()
        self.pid = int(wait_until(lambda: _line_in(pid_file), self._describe))

    def _read(self, stream):
        with contextlib.suppress(OSError), open(stream, "rb", buffering=0):
            while chunk := os.read(stream, 65536):
                self._output += chunk
                for query, answer in _ANSWER_BY_QUERY.items():
                    if self._terminal and query in chunk:
                        os.write(stream, answer)

    @property
    def output(self):
        """All that the agent has shown to the person, without escape sequences."""
        return _ESCAPE_SEQUENCE.sub("", self._output.decode(errors="replace"))

    @property
    def results(self):
        """What the model was shown for each step of the latest prompt, apart from holds."""
        return self.script.results

    @property
    def status(self):
        """The exit status, or None while the agent runs."""
        line = _line_in(self._status_file)
        return int(line) if line else None

    def _describe(self):
        # An agent on a terminal draws the same lines again and again.
        lines = dict.fromkeys(" ".join(line.split()) for line in self.output.splitlines())
        shown = "\n".join(lines)[-3000:]
        asked = len(self.script.requests)
        return f"{shown}\nstatus: {self.status}, requests: {asked}, results: {self.results}"

    def wait_until(self, condition):
        """Fail at once if the agent exits first.

        The condition is not asked again once it holds, as it may press a key, or hold only briefly.
        """

        def has_happened():
            # The status is read first, so that what the agent did just before its exit counts.
            has_exited = self.status is not None
            found = condition()
            assert found or not has_exited, f"the agent exited too soon\n{self._describe()}"
            return found

        wait_until(has_happened, self._describe)
        return self

    def wait_at(self, hold):
        return self.wait_until(hold.reached.is_set)

    def wait_for_turn(self):
        """Wait until the model has seen the result of the latest prompt's last step."""
        return self.wait_until(self.script.finished.is_set)

    def expect(self, text, since=0):
        """Wait until the text is shown. Spaces are ignored, as agents move the cursor instead."""
        return self.wait_until(lambda: _without_space(text) in _without_space(self.output[since:]))

    def press(self, keys):
        os.write(self._terminal, keys.encode())

    def enter(self, line, has_effect):
        """Type a line, and press Enter until it has its effect.

        Agents take an Enter that closely follows other keys as part of a pasted text.
        """
        since = len(self.output)
        self.press(f"\x1b[200~{line}\x1b[201~")
        self.expect(line, since)
        pressed_at = time.monotonic() - 0.8

        def press_again():
            nonlocal pressed_at
            if not has_effect() and time.monotonic() - pressed_at > 1:
                with contextlib.suppress(OSError):
                    self.press("\r")
                pressed_at = time.monotonic()
            return has_effect()

        self.wait_until(press_again)

    def prompt(self, steps):
        """Once the turn is over, type a further prompt that calls for these steps."""
        self.wait_for_turn()
        self.script = self._new_script(steps)
        self.enter(self.script.prompt, lambda: self.script.requests)
        return self

    def finish(self):
        """Let the turn end, and then the agent. On a terminal, quit as a person would."""
        self.wait_for_turn()
        if self._terminal:
            self.enter(self._quit_command, lambda: self.status is not None)
        wait_until(lambda: self.status is not None, self._describe)
        assert self.status == 0, self._describe()
        return self

    def kill(self):
        """End the agent and its launcher at once, so that neither can run a hook."""
        if is_running(self.pid):
            os.killpg(self.pid, signal.SIGKILL)
        wait_until(lambda: self.status is not None, self._describe)


def _line_in(path):
    return path.read_text() if path.exists() else ""
