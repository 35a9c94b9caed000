"""Defines the self-test's report, which is meant to be pasted into a public bug tracker."""

import contextlib
import os
import pwd
import re
from typing import Literal

from worktreectl import VERSION
from worktreed.base.paths import is_within
from worktreed.base.wire import Model
from worktreed.cli.command import lines
from worktreed.cli.self_test.scratch import Scratch
from worktreed.install.native_client import installed_client, is_native
from worktreed.system.description import describe_system, python_version
from worktreed.system.mounts import read_mounts


class Step(Model):
    """One step. It is `skipped` if a step that it needs has failed."""

    name: str
    status: Literal["ok", "fail", "skipped"]
    detail: str


class Report(Model):
    """What was tested, and how each step ended. None means that the test did not get that far."""

    seed: int
    edits: int
    worktreed: str
    client: str
    python: str
    system: str
    git: str | None = None
    file_system: str | None = None
    watcher: str | None = None
    steps: list[Step] = []  # noqa: RUF012
    passed: bool = False


def new_report(seed: int, edits: int) -> Report:
    client = installed_client()
    kind = "native" if client and is_native(client) else "Python"
    return Report(seed, edits, VERSION, kind, python_version(), describe_system())


def describe_file_system(folder: str) -> str:
    """Give the type of the folder's file system, and which spellings it takes for one name."""
    mounts = read_mounts()
    point = max((point for point in mounts if is_within(folder, point)), key=len, default=None)
    os.mkdir(f"{folder}/probe-\u00e9")
    facts = [mounts[point][0] if point else "unknown"]
    for what, spelling in (("case", "PROBE-\u00e9"), ("Unicode form", "probe-e\u0301")):
        facts.append(f"{'ignores' if os.path.exists(f'{folder}/{spelling}') else 'heeds'} {what}")
    return ", ".join(facts)


def without_private_names(text: str, scratch: Scratch | None, home: str) -> str:
    """Replace the scratch folders, the user's home and the user's name in an error's text."""
    homes, users = {home, os.path.realpath(home)}, {os.environ.get("USER", "")}
    with contextlib.suppress(KeyError):
        account = pwd.getpwuid(os.geteuid())
        homes.add(account.pw_dir)
        users.add(account.pw_name)
    places = dict.fromkeys((path for path in homes if len(path) > 1), "~")
    if scratch:
        places |= dict.fromkeys((scratch.root, scratch.socket_folder), "<scratch>")
    for path in sorted(places, key=len, reverse=True):
        text = text.replace(path, places[path])
    for user in filter(None, users):
        text = re.sub(rf"\b{re.escape(user)}\b", "<user>", text)
    return text


def show_report(report: Report) -> str:
    facts = {
        "worktreed": f"{report.worktreed}, with the {report.client} client",
        "Python": report.python,
        "git": report.git,
        "system": report.system,
        "file system": report.file_system,
        "back end": report.watcher,
        "seed": str(report.seed),
    }
    repeat = f"worktreectl doctor --self-test --seed {report.seed} --edits {report.edits}"
    return lines(
        *(f"{name:12} {value or 'unknown'}" for name, value in facts.items()),
        "",
        *(f"{step.status:8} {step.name:9} {step.detail}" for step in report.steps),
        "",
        "The self-test passed." if report.passed else f"The self-test failed. To repeat: {repeat}",
    )
