"""Proposes a repository's `commands` from the files at its root, for `worktreectl init`.

A proposal needs a person's approval like any other command. Everything here does blocking I/O.
"""

import os
import re

from worktreed.base.nested_values import value_at
from worktreed.base.paths import read_text
from worktreed.lifecycle.compose_project import COMPOSE_FILES
from worktreed.lifecycle.project_programs import VENV
from worktreed.provision.config import ProjectType
from worktreed.provision.projects import read_manifest
from worktreed.provision.toolchains import install_commands_for

_PYTEST_FILES = ("pytest.ini", "conftest.py", "tests/conftest.py")
_TEST_COMMAND_BY_FILE = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    ".rspec": "bundle exec rspec",
}


def propose_commands(root: str) -> dict[str, str]:
    has_compose = any(os.path.isfile(f"{root}/{name}") for name in COMPOSE_FILES)
    proposed = {
        "setup": _node_script(root, "build"),
        "check": _node_script(root, "test") or _test_command(root),
        "teardown": "docker compose down" if has_compose else None,
    }
    return {name: text for name, text in proposed.items() if text}


def _node_script(root: str, name: str) -> str | None:
    script = value_at(read_manifest(f"{root}/package.json"), "scripts", name)
    # `npm init` writes a test script that only fails with these words.
    if not isinstance(script, str) or not script or "no test specified" in script:
        return None
    tool = install_commands_for(root, "", ProjectType.NODE, "").steps[0][0]
    return f"{tool} run {name}"


def _test_command(root: str) -> str | None:
    if re.search(r"^test *:(?!:?=)", read_text(f"{root}/Makefile") or "", re.MULTILINE):
        return "make test"
    configures_pytest = value_at(read_manifest(f"{root}/pyproject.toml"), "tool", "pytest")
    if configures_pytest or any(os.path.isfile(f"{root}/{name}") for name in _PYTEST_FILES):
        return f"{VENV}/bin/python -m pytest"
    found = (
        text for name, text in _TEST_COMMAND_BY_FILE.items() if os.path.isfile(f"{root}/{name}")
    )
    return next(found, None)
