"""Writes each environment's `.envrc`, and has direnv allow those that can be trusted."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from worktreed.base.paths import beneath, read_text
from worktreed.base.tasks import finish_in_thread, map_concurrently, read_in_thread
from worktreed.base.text import shell_word
from worktreed.base.wire import Model
from worktreed.lifecycle.leases import PORT_FILE
from worktreed.provision.config import Kind
from worktreed.provision.copying import PARTIAL, apply_umask
from worktreed.provision.direnv import ENVRC, Direnv
from worktreed.provision.inventory import in_order, is_live
from worktreed.provision.job import Job
from worktreed.provision.toolchains import VENV

# Before the user's own lines, which can then use or override what these set. The offset's value
# lives in the worktree's git directory, so the line is the same in every checkout.
_FIRST = (f'dotenv_if_exists "$(git rev-parse --git-path {PORT_FILE})"', "dotenv_if_exists .env")
# After them, so that the project's own programs come first on PATH.
_LAST = {Kind.PYTHON: f"source {VENV}/bin/activate", Kind.NODE: "PATH_add node_modules/.bin"}


@dataclass(frozen=True, slots=True)
class Written:
    path: str
    kinds: list[Kind]
    content: str


class Allowance(Model):
    path: str
    allowed: bool
    reason: str


def with_our_lines(content: str, kinds: Collection[Kind]) -> str:
    present = {line.strip() for line in content.split("\n")}
    first = "".join(f"{line}\n" for line in _FIRST if line not in present)
    last = "".join(f"{text}\n" for k, text in _LAST.items() if k in kinds and text not in present)
    if content and not content.endswith("\n") and (first or last):
        content += "\n"
    top = content.index("\n") + 1 if first and content.startswith("#!") else 0
    return content[:top] + first + content[top:] + last


def is_all_ours(content: str) -> bool:
    return {"", *_FIRST, *_LAST.values()}.issuperset(content.split("\n"))


def kinds_by_directory(targets: list[tuple[str, Kind]]) -> dict[str, list[Kind]]:
    found: dict[str, list[Kind]] = {}
    for directory, kind in targets:
        found.setdefault(directory, []).append(kind)
    return found


async def write_envrcs(job: Job, targets: dict[str, list[Kind]]) -> list[Written]:
    """Those that now have our lines, whether or not they had them before."""
    written = [await finish_in_thread(_write, job, *target) for target in targets.items()]
    return list(filter(None, written))


def _write(job: Job, directory: str, kinds: list[Kind]) -> Written | None:
    path = beneath(directory, ENVRC)
    file = f"{job.root}/{path}"
    exists = os.path.lexists(file)
    before = (read_text(file) or "") if os.path.isfile(file) else ""
    content = with_our_lines(before, kinds)
    if os.path.islink(file) or (exists and not os.path.isfile(file)):
        if content != before:
            job.change.warn(f"{path} is a link or a folder, so it was left as it is")
        return None
    if content != before:
        staged = Path(os.path.dirname(file), PARTIAL)
        try:
            staged.unlink(missing_ok=True)
            staged.touch(0o600 if exists else 0o666)
            staged.write_bytes(os.fsencode(content))
            if exists:
                staged.chmod(os.stat(file).st_mode & 0o777)
            else:
                apply_umask(str(staged), 0o666, job.umask)
            staged.replace(file)
        finally:
            staged.unlink(missing_ok=True)
    return Written(path, kinds, content)


async def allow_envrcs(job: Job, targets: dict[str, list[Kind]]) -> list[Allowance]:
    others = (os.path.dirname(path) for path in job.tree.named(ENVRC) if is_live(path))
    directories = [
        directory
        for directory in dict.fromkeys([*targets, *in_order({"", *others})])
        if os.path.isfile(f"{job.root}/{beneath(directory, ENVRC)}")
    ]
    if directories and not (direnv := Direnv.find(job.change.git.env)):
        job.change.warn(
            f"direnv is not installed, so nothing loads {ENVRC}; see https://direnv.net"
        )
        reason = "direnv is not installed"
        return [Allowance(beneath(each, ENVRC), False, reason) for each in directories]
    if not directories:
        return []
    assert direnv
    return await map_concurrently(partial(_allow, job, direnv, targets), directories)


async def _allow(
    job: Job, direnv: Direnv, targets: dict[str, list[Kind]], directory: str
) -> Allowance:
    here, path = beneath(job.root, directory), beneath(directory, ENVRC)
    trust = await _ground_for_trust(job, direnv, directory, targets.get(directory, []))
    if trust is None and await direnv.is_allowed(here):
        return Allowance(path, True, "it was already allowed")
    cause = await direnv.allow(here) if trust else "it runs code that you have not allowed"
    if cause is None:
        return Allowance(path, True, trust or "")
    job.change.warn(
        f"{path} is not allowed: {cause}. Read it, then: direnv allow {shell_word(here)}"
    )
    return Allowance(path, False, cause)


async def _ground_for_trust(
    job: Job, direnv: Direnv, directory: str, kinds: list[Kind]
) -> str | None:
    content = await read_in_thread(read_text, f"{job.root}/{beneath(directory, ENVRC)}") or ""
    in_main = beneath(job.origin.directory, directory)
    file = f"{in_main}/{ENVRC}"
    theirs = await read_in_thread(read_text, file) if os.path.isfile(file) else None
    # Our line would run an `activate` that came with the repository.
    venv = beneath(directory, VENV)
    ours_are_safe = not (job.tree.tracks(venv) or job.tree.tracked_beneath(venv))
    if ours_are_safe and is_all_ours(content):
        return "setup wrote it"
    if theirs is None:
        return None
    same = content == theirs or (ours_are_safe and content == with_our_lines(theirs, kinds))
    return (
        "it is allowed in the main checkout" if same and await direnv.is_allowed(in_main) else None
    )
