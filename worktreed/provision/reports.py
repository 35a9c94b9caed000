"""Stores the reports, results and logs of one worktree's installs.

They are kept in `worktreed/setup/<worktree>/` in the repository's git directory. Each environment
(a project folder whose dependencies are installed) has a Markdown report, a JSON result and a log.
Until a setup finishes, `unfinished.json` lists the installs that have succeeded, so that the next
setup can resume. Everything here does blocking I/O, so async code calls it in a thread.
"""

import contextlib
import hashlib
import json
import os
import shlex
from typing import Annotated, Literal

from worktreed.base.atomic_write import write_own_file
from worktreed.base.deleting import delete_own_file, delete_own_folder
from worktreed.base.paths import names_in, read_text
from worktreed.base.text import markdown, printable
from worktreed.base.wire import Model, about, from_json, to_json
from worktreed.git.location import Location
from worktreed.provision.config import ProjectType
from worktreed.provision.job import SAVED_FOLDER
from worktreed.tracking.cache_topics import STORE_DIRECTORY

_TAIL_BYTES, _TAIL_LINES = 8000, 25
# One line of minified code would otherwise fill the screen.
_TAIL_LINE_CHARS = 500
# This names the main checkout's folder. It cannot clash with a linked worktree's, because no folder
# in `.git/worktrees` has a name that starts with a dot.
_MAIN_CHECKOUT_FOLDER = ".main"


class Environment(Model):
    """One project in the worktree, and the outcome of installing its dependencies."""

    worker_id: Annotated[
        str,
        about(
            "The install's id, such as `01-api`, which is unique within the setup. The report, "
            "result and log files are named after it."
        ),
    ]
    type: Annotated[
        ProjectType, about("The project's language, which decides how it is installed.")
    ]
    target: Annotated[str, about("The absolute path of the project's folder.")]
    status: Annotated[
        Literal["success", "warn", "fail", "skipped"],
        about(
            "The outcome: `success` if the dependencies are installed, `warn` if the install could "
            "not be attempted, `fail` if it failed, and `skipped` if the caller asked for no "
            "installs."
        ),
    ] = "skipped"
    summary: Annotated[str, about("What was run, or why nothing was, for a person to read.")] = (
        "not installed, as asked"
    )
    report_path: Annotated[
        str | None,
        about("The absolute path of the Markdown report. It is null if installs were skipped."),
    ] = None
    result_path: Annotated[
        str | None,
        about("The absolute path of the JSON result. It is null if installs were skipped."),
    ] = None


class Reports:
    """The folder that holds one worktree's install reports, results and logs."""

    def __init__(self, location: Location, directory: str | None = None) -> None:
        self._common_dir, self._git_dir = location.common_dir, location.git_dir
        name = os.path.basename(location.git_dir) if location.linked else _MAIN_CHECKOUT_FOLDER
        self.directory = directory or f"{location.common_dir}/{STORE_DIRECTORY}/setup/{name}"
        self._unfinished_path = f"{self.directory}/unfinished.json"

    def create_folder(self) -> None:
        """Create this worktree's folder, and delete those of worktrees that no longer exist."""
        os.makedirs(self.directory, exist_ok=True)
        for name in names_in(parent := os.path.dirname(self.directory)):
            if name != _MAIN_CHECKOUT_FOLDER and not os.path.isdir(
                f"{self._common_dir}/worktrees/{name}"
            ):
                with contextlib.suppress(OSError):
                    delete_own_folder(f"{parent}/{name}")

    def begin(self) -> dict[str, str]:
        """Return the fingerprint of each install that an unfinished setup completed, by id.

        The files of all other installs are deleted. So if the last setup finished, all its files
        go.
        """
        fingerprints = {}
        with contextlib.suppress(ValueError):
            fingerprints = from_json(read_text(self._unfinished_path) or "", dict[str, str])
        for folder in ("reports", "results", "logs"):
            os.makedirs(f"{self.directory}/{folder}", exist_ok=True)
            for name in names_in(f"{self.directory}/{folder}"):
                if name.partition(".")[0] not in fingerprints:
                    delete_own_file(f"{self.directory}/{folder}/{name}")
        return fingerprints

    def save_fingerprints(self, fingerprints: dict[str, str]) -> None:
        # The write need not be durable. If a crash damages this file, the installs merely run
        # again.
        write_own_file(self._unfinished_path, to_json(fingerprints).encode(), durable=False)

    def finish(self) -> None:
        """Mark the setup as finished, so that the next one installs everything again."""
        delete_own_file(self._unfinished_path)

    def log_path(self, name: str) -> str:
        os.makedirs(f"{self.directory}/logs", exist_ok=True)
        return f"{self.directory}/logs/{name}.log"

    def save_lock_file(self, name: str, content: bytes) -> str:
        """Save one version of a lock file, and return the path of the copy.

        The copy is in the worktree's git directory, so it lasts for as long as the worktree does.
        """
        folder = f"{self._git_dir}/{SAVED_FOLDER}"
        os.makedirs(folder, exist_ok=True)
        path = f"{folder}/{hashlib.sha256(content).hexdigest()[:12]}-{name}"
        write_own_file(path, content)
        return path

    def write(self, environment: Environment, steps: list[list[str]]) -> None:
        """Write an environment's report and result, and store their paths in `environment`.

        The report is written first, because the result file tells readers that everything is there.
        """
        worker_id = environment.worker_id
        environment.report_path = f"{self.directory}/reports/{worker_id}.md"
        environment.result_path = f"{self.directory}/results/{worker_id}.json"
        facts = {
            "Target": environment.target,
            "Type": environment.type,
            "Status": environment.status,
            "Summary": environment.summary,
        }
        lines = [
            f"# {worker_id}",
            "",
            *(f"- {name}: {markdown(fact)}" for name, fact in facts.items()),
        ]
        log = self.log_path(worker_id)
        for heading, quoted in (("Commands", list(map(shlex.join, steps))), ("Log", tail(log))):
            if quoted:
                lines += ["", f"## {heading}", "", *(f"    {printable(line)}" for line in quoted)]
        if os.path.exists(log):
            lines += ["", f"The whole log is in {markdown(log)}"]
        write_own_file(environment.report_path, ("\n".join(lines) + "\n").encode(), durable=False)
        fields = ("worker_id", "status", "summary", "report_path", "target")
        result = json.dumps({name: getattr(environment, name) for name in fields}, indent=2)
        write_own_file(environment.result_path, f"{result}\n".encode())


def tail(log: str) -> list[str]:
    """Return the last non-empty lines of a log, or nothing if the log does not exist."""
    with contextlib.suppress(FileNotFoundError), open(log, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        lines = (os.fsdecode(line.expandtabs().rstrip()) for line in file.read().splitlines())
        last_lines = list(filter(None, lines))[-_TAIL_LINES:]
        return [
            line if len(line) <= _TAIL_LINE_CHARS else f"{line[:_TAIL_LINE_CHARS]} [...]"
            for line in last_lines
        ]
    return []
