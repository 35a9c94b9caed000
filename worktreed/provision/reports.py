"""The folder of one worktree's reports, results and logs. Blocks."""

import contextlib
import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Literal

from worktreed.base.paths import names_in, read_text, replace_file
from worktreed.base.text import markdown, printable
from worktreed.base.wire import Model, from_json, to_json
from worktreed.git.location import Location
from worktreed.provision.config import Kind
from worktreed.tracking.topics import STORE_DIRECTORY

_TAIL_BYTES, _TAIL_LINES = 8000, 25
# No admin directory's name starts with a dot.
_MAIN = ".main"


class Environment(Model):
    worker_id: str
    type: Kind
    target: str
    status: Literal["success", "warn", "fail", "skipped"] = "skipped"
    summary: str = "not installed, as asked"
    report_path: str | None = None
    result_path: str | None = None


class Reports:
    def __init__(self, location: Location) -> None:
        self._common_dir = location.common_dir
        name = os.path.basename(location.git_dir) if location.linked else _MAIN
        self.directory = f"{location.common_dir}/{STORE_DIRECTORY}/setup/{name}"
        self._unfinished = f"{self.directory}/unfinished.json"

    def make(self) -> None:
        """Also drops those of worktrees that are gone."""
        os.makedirs(self.directory, exist_ok=True)
        for name in names_in(every := os.path.dirname(self.directory)):
            if name != _MAIN and not os.path.isdir(f"{self._common_dir}/worktrees/{name}"):
                shutil.rmtree(f"{every}/{name}", ignore_errors=True)

    def begin(self) -> dict[str, str]:
        """Returns what an unfinished run got done. With none, the last run's files go."""
        done = {}
        with contextlib.suppress(ValueError):
            done = from_json(read_text(self._unfinished) or "", dict[str, str])
        for folder in ("reports", "results", "logs"):
            os.makedirs(f"{self.directory}/{folder}", exist_ok=True)
            for name in names_in(f"{self.directory}/{folder}"):
                if name.partition(".")[0] not in done:
                    os.unlink(f"{self.directory}/{folder}/{name}")
        return done

    def note_done(self, done: dict[str, str]) -> None:
        # Torn by a crash, it only costs the installs again.
        Path(self._unfinished).write_text(to_json(done))

    def finish(self) -> None:
        Path(self._unfinished).unlink(missing_ok=True)

    def log_path(self, name: str) -> str:
        os.makedirs(f"{self.directory}/logs", exist_ok=True)
        return f"{self.directory}/logs/{name}.log"

    def keep(self, worker_id: str, name: str, content: bytes) -> str:
        replace_file(path := f"{self.directory}/reports/{worker_id}.{name}", content)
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
        Path(environment.report_path).write_text("\n".join(lines) + "\n", "utf-8")
        fields = ("worker_id", "status", "summary", "report_path", "target")
        result = json.dumps({name: getattr(environment, name) for name in fields}, indent=2)
        replace_file(environment.result_path, f"{result}\n".encode())


def tail(log: str) -> list[str]:
    with contextlib.suppress(FileNotFoundError), open(log, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        lines = (os.fsdecode(line.expandtabs().rstrip()) for line in file.read().splitlines())
        return list(filter(None, lines))[-_TAIL_LINES:]
    return []
