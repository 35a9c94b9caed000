"""The package as users get it, run outside the checkout."""

import shutil
import site
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.processes import wait_for_exit
from tests.support.sandbox import write
from tests.support.users import needs_program

PROJECT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "--quiet")
OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation")


@pytest.fixture
def copy(box):
    copy = box.root / "project"
    for name in ("worktreed", "client", "systemd"):
        shutil.copytree(
            PROJECT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT / name, copy)
    return copy


@pytest.fixture
def venv(box):
    """A new environment that borrows our dependencies, but not our own editable install."""
    venv = box.root / "venv"
    box.run(sys.executable, "-m", "venv", "--without-pip", venv)
    write(next(venv.glob("lib/*/site-packages")) / "borrowed.pth", site.getsitepackages()[0])
    return venv


def client_check(box, program, cwd):
    checks = box.run(program, "doctor", "--json", cwd=cwd).json["checks"]
    return next(check for check in checks if check["name"] == "client")


@needs_program("cc")
@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_an_installed_copy_runs_and_replaces_the_daemon_of_another(box, repo, copy, venv, source):
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "copy"]):
        box.git(copy, *command)
    requirement = f"git+file://{copy}"
    if source == "wheel":
        box.run(sys.executable, "-m", "hatchling", "build", "--target", "sdist", cwd=copy)
        box.run(*PIP, "wheel", *OFFLINE, *copy.glob("dist/*.tar.gz"))
        (requirement,) = box.root.glob("*-py3-none-linux_*.whl")
    box.run(venv / "bin/python", *PIP[1:], "install", *OFFLINE, "-I", requirement)
    shutil.rmtree(copy)

    older = box.serve().call("daemon.status")["pid"]
    assert box.run(venv / "bin/worktreed", "--version").stdout.startswith("worktreed 0.")
    assert "import re" not in (venv / "bin/worktreectl-python").read_text()
    assert box.run(venv / "bin/worktreectl", "precheck", cwd=repo).json["state"] == "CLEAN"
    wait_for_exit(older)
    box.run(venv / "bin/worktreectl", "daemon", "start")
    newer = box.connect().call("daemon.status")["pid"]
    assert Path(f"/proc/{newer}/cmdline").read_text().startswith(str(venv))

    for target in ("claude", "service"):
        box.run(venv / "bin/worktreectl", "install", target)
    assert len(list(box.home.glob(".claude/skills/*/SKILL.md"))) == 7
    assert f"{venv}/bin/worktreectl hook claude" in (box.home / ".claude/settings.json").read_text()
    unit = box.home / "config/systemd/user/worktreed.service"
    assert f"ExecStart={venv}/bin/worktreed\n" in unit.read_text()

    # pipx and `uv tool` link the program into another folder.
    (link := box.root / "worktreectl").symlink_to(venv / "bin/worktreectl")
    assert client_check(box, link, repo)["detail"] == f"native, at {venv}/bin/worktreectl"
    listing_imports = {"PYTHONPROFILEIMPORTTIME": "1"}
    assert box.run(link, "precheck", cwd=repo, env=listing_imports).stderr == ""

    # An upgrade replaces the package's files, and leaves the client at the same path.
    next(venv.glob("lib/*/site-packages/worktreectl/__init__.py")).touch()
    assert box.run(link, "precheck", cwd=repo).json["state"] == "CLEAN"
    wait_for_exit(newer)


@pytest.mark.parametrize("compiler", ["/missing/cc", "false", "true"])
def test_without_a_working_compiler_the_wheel_has_the_python_client(box, copy, compiler):
    build = (sys.executable, "-m", "hatchling", "build", "--target", "wheel")
    assert "native client was not built" in box.run(*build, cwd=copy, env={"CC": compiler}).stderr
    with zipfile.ZipFile(*copy.glob("dist/*-py3-none-any.whl")) as wheel:
        (name,) = (name for name in wheel.namelist() if name.endswith("scripts/worktreectl"))
        assert wheel.read(name) == wheel.read(f"{name}-python")


def test_without_a_compiler_the_python_client_serves_and_doctor_says_so(box, repo, copy, venv):
    box.run(venv / "bin/python", *PIP[1:], "install", *OFFLINE, "-I", copy, env={"CC": "false"})
    assert box.run(venv / "bin/worktreectl", "precheck", cwd=repo).json["state"] == "CLEAN"
    check = client_check(box, venv / "bin/worktreectl", repo)
    assert (check["status"], "native client was not built" in check["detail"]) == ("note", True)
