"""Earlier releases, taken from this repository's history and installed beside the current code."""

import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.sandbox import BIN, write

# Every test in this folder runs once for each of these. Add a commit when it is released.
RELEASED_COMMITS = ["695647f"]

PROJECT = Path(__file__).parents[2]


class Release:
    def __init__(self, commit, directory):
        # The checkout may belong to another user than the one who runs the suite.
        git = ["git", "-c", "safe.directory=*", "--git-dir", PROJECT / ".git"]
        archive = subprocess.run([*git, "archive", commit], capture_output=True, check=False)
        if archive.returncode:
            pytest.skip(f"the released commit {commit} is not in this clone: git fetch --unshallow")
        self.source = directory / "source"
        self.source.mkdir()
        subprocess.run(["tar", "-x", "-C", self.source], input=archive.stdout, check=True)

        # The environment borrows our dependencies, but not the editable install of our own code.
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
        folders = [self.source, self.source / "client", site.getsitepackages()[0]]
        packages = next(directory.glob("lib/*/site-packages"))
        write(packages / "release.pth", "".join(f"{folder}\n" for folder in folders))
        self.bin, self.python = directory / "bin", directory / "bin/python"
        for program, module in (("worktreectl", "worktreectl"), ("worktreed", "worktreed.server")):
            code = f"#!{self.python}\nfrom {module}.main import main\nmain()\n"
            write(self.bin / program, code).chmod(0o755)

    def ctl(self, box, cwd, *args, check=True):
        ran = box.run_detached(self.bin / "worktreectl", *args, cwd=cwd)
        assert not check or ran.status == 0, ran
        return ran

    def install_hooks(self, box, agent, *flags):
        """The agent's settings file, as if the current code had then replaced the release."""
        ran = self.ctl(box, box.home, "install", agent, *flags, "--json")
        file = Path(ran.json["steps"][0]["subject"])
        return write(file, file.read_text().replace(str(self.bin), str(BIN)))

    def start_daemon(self, box):
        daemon = box.popen(self.bin / "worktreed")
        assert b"is listening" in daemon.stderr.readline()
        return daemon

    def stand_in(self, box, cwd):
        """An agent that runs the release's `worktreectl`."""
        agent = box.stand_in(cwd)
        agent.tell(f"PATH={self.bin}:$PATH; echo")
        return agent


def switch_to_current_code(box, agent):
    agent.tell(f"PATH={box.env['PATH']}; echo")


def differences(old, new, ignored=(), where=""):
    """How the JSON value `new` fails a reader of `old`. Fields may be added, and nothing else.

    A field named in `ignored` may have another value, but not another type.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            if name not in new:
                yield f"{where}.{name} is gone"
            elif name not in ignored:
                yield from differences(value, new[name], ignored, f"{where}.{name}")
            elif type(value) is not type(new[name]):
                yield f"{where}.{name} was {value!r}, and is now {new[name]!r}"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, ignored, f"{where}[{position}]")
    elif old != new:
        yield f"{where} was {old!r}, and is now {new!r}"
