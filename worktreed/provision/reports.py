"""The folder of one worktree's reports, results and logs. Blocks."""

import contextlib
import hashlib
import json
import os
import shlex
from typing import Literal

from worktreed.base.atomic_write import write_own_file
from worktreed.base.deleting import delete_own_file, delete_own_folder
from worktreed.base.paths import names_in, read_text
from worktreed.base.text import markdown, printable
from worktreed.base.wire import Model, from_json, to_json
from worktreed.git.location import Location
from worktreed.provision.config import ProjectType
from worktreed.tracking.topics import STORE_DIRECTORY

_TAIL_BYTES, _TAIL_LINES = 8000, 25
# No admin directory's name starts with a dot.
_MAIN = ".main"


class Environment(Model):
    worker_id: str
    type: ProjectType
    target: str
    status: Literal["success", "warn", "fail", "skipped"] = "skipped"
    summary: str = "not installed, as asked"
    report_path: str | None = None
    result_path: str | None = None


class Reports:
    def __init__(self, location: Location) -> None:
        self._common_dir, self._git_dir = location.common_dir, location.git_dir
        name = os.path.basename(location.git_dir) if location.linked else _MAIN
        self.directory = f"{location.common_dir}/{STORE_DIRECTORY}/setup/{name}"
        self._unfinished = f"{self.directory}/unfinished.json"

    def make(self) -> None:
        """Also drops those of worktrees that are gone."""
        os.makedirs(self.directory, exist_ok=True)
        for name in names_in(every := os.path.dirname(self.directory)):
            if name != _MAIN and not os.path.isdir(f"{self._common_dir}/worktrees/{name}"):
                with contextlib.suppress(OSError):
                    delete_own_folder(f"{every}/{name}")

    def begin(self) -> dict[str, str]:
        """Returns what an unfinished run got done. With none, the last run's files go."""
        done = {}
        with contextlib.suppress(ValueError):
            done = from_json(read_text(self._unfinished) or "", dict[str, str])
        for folder in ("reports", "results", "logs"):
            os.makedirs(f"{self.directory}/{folder}", exist_ok=True)
            for name in names_in(f"{self.directory}/{folder}"):
                if name.partition(".")[0] not in done:
                    delete_own_file(f"{self.directory}/{folder}/{name}")
        return done

    def note_done(self, done: dict[str, str]) -> None:
        # Torn by a crash, it only costs the installs again.
        write_own_file(self._unfinished, to_json(done).encode(), durable=False)

    def finish(self) -> None:
        delete_own_file(self._unfinished)

    def log_path(self, name: str) -> str:
        os.makedirs(f"{self.directory}/logs", exist_ok=True)
        return f"{self.directory}/logs/{name}.log"

    def save_lock_file(self, name: str, content: bytes) -> str:
        """In the worktree's git directory, where it lasts for as long as the worktree does."""
        folder = f"{self._git_dir}/worktreed-saved"
        os.makedirs(folder, exist_ok=True)
        path = f"{folder}/{hashlib.sha256(content).hexdigest()[:12]}-{name}"
        write_own_file(path, content)
        return path

    def write(self, environment: Environment, steps: list[list[str]]) -> None:
        """The report first: a result file says that all is there."""
        id = environment.worker_id
        environment.report_path = f"{self.directory}/reports/{id}.md"
        environment.result_path = f"{self.directory}/results/{id}.json"
        facts = {
            "Target": environment.target,
            "Type": environment.type,
            "Status": environment.status,
            "Summary": environment.summary,
        }
        lines = [f"# {id}", "", *(f"- {name}: {markdown(fact)}" for name, fact in facts.items())]
        log = self.log_path(id)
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
    with contextlib.suppress(FileNotFoundError), open(log, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        lines = (os.fsdecode(line.expandtabs().rstrip()) for line in file.read().splitlines())
        return list(filter(None, lines))[-_TAIL_LINES:]
    return []
