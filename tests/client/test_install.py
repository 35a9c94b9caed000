"""The package as users get it, run outside the checkout."""

import shutil
import site
import sys
from pathlib import Path

import pytest

from tests.support.processes import wait_for_exit
from tests.support.sandbox import write

PROJECT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "--quiet")
OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation")


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_an_installed_copy_runs_and_replaces_the_daemon_of_another(box, repo, source):
    copy = box.root / "project"
    for name in ("worktreed", "client", "systemd"):
        shutil.copytree(
            PROJECT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT / name, copy)
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "copy"]):
        box.git(copy, *command)
    # A new environment that borrows our dependencies, but not our own editable install.
    venv = box.root / "venv"
    box.run(sys.executable, "-m", "venv", "--without-pip", venv)
    write(next(venv.glob("lib/*/site-packages")) / "borrowed.pth", site.getsitepackages()[0])
    requirement = f"git+file://{copy}"
    if source == "wheel":
        box.run(*PIP, "wheel", *OFFLINE, copy)
        (requirement,) = box.root.glob("*.whl")
    box.run(venv / "bin/python", *PIP[1:], "install", *OFFLINE, "-I", requirement)
    shutil.rmtree(copy)

    older = box.serve().call("daemon.status")["pid"]
    assert box.run(venv / "bin/worktreed", "--version").stdout.startswith("worktreed 0.")
    assert "import re" not in (venv / "bin/worktreectl").read_text()
    assert box.run(venv / "bin/worktreectl", "precheck", cwd=repo).json["state"] == "CLEAN"
    wait_for_exit(older)
    newer = box.connect().call("daemon.status")["pid"]
    assert Path(f"/proc/{newer}/cmdline").read_text().startswith(str(venv))

    for target in ("claude", "service"):
        box.run(venv / "bin/worktreectl", "install", target)
    assert len(list(box.home.glob(".claude/skills/*/SKILL.md"))) == 6
    assert f"{venv}/bin/worktreectl hook claude" in (box.home / ".claude/settings.json").read_text()
    unit = box.home / "config/systemd/user/worktreed.service"
    assert f"ExecStart={venv}/bin/worktreed\n" in unit.read_text()
