"""Writes each environment's `.envrc`, and has direnv allow those that can be trusted."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from worktreed.base.atomic_write import replace_if_unchanged
from worktreed.base.paths import beneath, is_within, read_text, upward
from worktreed.base.tasks import finish_in_thread, map_concurrently, read_in_thread
from worktreed.base.text import shell_word
from worktreed.base.wire import Model
from worktreed.lifecycle.asset_manifest import NO_SOURCE, AssetManifest
from worktreed.lifecycle.port_leases import PORT_FILE
from worktreed.provision.config import ProjectType
from worktreed.provision.direnv import ENVRC, Direnv
from worktreed.provision.inventory import in_order, is_live
from worktreed.provision.job import Job
from worktreed.provision.toolchains import VENV

# Before the user's own lines, which can then use or override what these set. The offset's value
# lives in the worktree's git directory, so the line is the same in every checkout.
_FIRST = (f'dotenv_if_exists "$(git rev-parse --git-path {PORT_FILE})"', "dotenv_if_exists .env")
# After them, so that the project's own programs come first on PATH.
_LAST = {
    ProjectType.PYTHON: f"source {VENV}/bin/activate",
    ProjectType.NODE: "PATH_add node_modules/.bin",
}
# direnv loads only the nearest file, so a new one would hide the project's own above it.
_INHERIT = "source_up_if_exists"


@dataclass(frozen=True, slots=True)
class Written:
    path: str
    kinds: list[ProjectType]
    content: str

    @property
    def start(self) -> str:
        """What setup would begin a new one with."""
        return f"{_INHERIT}\n" if _inherits(self.content) else ""


class DirenvResult(Model):
    path: str
    allowed: bool
    reason: str


def with_our_lines(content: str, kinds: Collection[ProjectType]) -> str:
    present = {line.strip() for line in content.split("\n")}
    first = "".join(f"{line}\n" for line in _FIRST if line not in present)
    last = "".join(f"{text}\n" for k, text in _LAST.items() if k in kinds and text not in present)
    if content and not content.endswith("\n") and (first or last):
        content += "\n"
    top = content.index("\n") + 1 if first and content.startswith(("#!", _INHERIT)) else 0
    return content[:top] + first + content[top:] + last


def _inherits(content: str) -> bool:
    return _INHERIT in content.split("\n")


def is_all_ours(content: str) -> bool:
    return {"", _INHERIT, *_FIRST, *_LAST.values()}.issuperset(content.split("\n"))


def _nearest_above(job: Job, directory: str) -> str | None:
    """The next folder up, in this worktree, that has an `.envrc`. Blocks."""
    above = [*upward(directory), ""][1:]
    return next((up for up in above if os.path.isfile(f"{job.root}/{beneath(up, ENVRC)}")), None)


def kinds_by_directory(
    job: Job, targets: list[tuple[str, ProjectType]]
) -> dict[str, list[ProjectType]]:
    found: dict[str, list[ProjectType]] = {}
    # With none at its root, a nested worktree would load the main checkout's.
    main = job.origin.worktrees[0].path
    if job.root != main and is_within(job.root, main) and os.path.isfile(f"{main}/{ENVRC}"):
        found |= {} if os.path.lexists(f"{job.root}/{ENVRC}") else {"": []}
    for directory, kind in targets:
        found.setdefault(directory, []).append(kind)
    return found


async def write_envrcs(job: Job, targets: dict[str, list[ProjectType]]) -> list[Written]:
    """Those that now have our lines, whether or not they had them before."""
    top_down = sorted(targets, key=len)
    written = [await finish_in_thread(_write, job, each, targets[each]) for each in top_down]
    return list(filter(None, written))


def _write(job: Job, directory: str, kinds: list[ProjectType]) -> Written | None:
    path = beneath(directory, ENVRC)
    file = f"{job.root}/{path}"
    exists = os.path.lexists(file)
    before = (read_text(file) or "") if os.path.isfile(file) else ""
    above = None if exists else _nearest_above(job, directory)
    inherited = "" if above is None else read_text(f"{job.root}/{beneath(above, ENVRC)}") or ""
    hides_something = _inherits(inherited) or not is_all_ours(inherited)
    content = with_our_lines(f"{_INHERIT}\n" if hides_something else before, kinds)
    if os.path.islink(file) or (exists and not os.path.isfile(file)):
        if content != before:
            job.change.warn(f"{path} is a link or a folder, so it was left as it is")
        return None
    if content != before:
        ledger = AssetManifest(job.root, job.tree.location.git_dir)
        is_ours = not exists or ledger.is_untouched(path)
        old = os.fsencode(before) if exists else None
        replace_if_unchanged(file, old, os.fsencode(content), umask=job.umask)
        # A removal must be able to tell it from a file of the user's that we hide.
        if is_ours:
            ledger.note(path, ledger.source_stamp(path) or NO_SOURCE)
            ledger.save()
    return Written(path, kinds, content)


async def allow_envrcs(job: Job, targets: dict[str, list[ProjectType]]) -> list[DirenvResult]:
    others = (os.path.dirname(path) for path in job.tree.named(ENVRC) if is_live(path))
    directories = [
        directory
        for directory in dict.fromkeys([*targets, *in_order({"", *others})])
        if os.path.isfile(f"{job.root}/{beneath(directory, ENVRC)}")
    ]
    if (direnv := Direnv.find(job.change.git.env)) is None:
        reason = "direnv is not installed"
        if directories:
            job.change.warn(f"{reason}, so nothing loads {ENVRC}; see https://direnv.net")
        return [DirenvResult(beneath(each, ENVRC), False, reason) for each in directories]
    # From the top down, since one that inherits is only as trusted as the one above it.
    found: dict[str, DirenvResult] = {}
    for depth in sorted({len(list(upward(each))) for each in directories}):
        level = [each for each in directories if len(list(upward(each))) == depth]
        allowances = await map_concurrently(partial(_allow, job, direnv, targets), level)
        found |= zip(level, allowances, strict=True)
    return [found[each] for each in directories]


async def _allow(
    job: Job, direnv: Direnv, targets: dict[str, list[ProjectType]], directory: str
) -> DirenvResult:
    here, path = beneath(job.root, directory), beneath(directory, ENVRC)
    trust = await _ground_for_trust(job, direnv, directory, targets.get(directory, []))
    if trust is None and await direnv.is_allowed(here):
        return DirenvResult(path, True, "it was already allowed")
    cause = await direnv.allow(here) if trust else "it runs code that you have not allowed"
    if cause is None:
        return DirenvResult(path, True, trust or "")
    job.change.warn(
        f"{path} is not allowed: {cause}. Read it, then: direnv allow {shell_word(here)}"
    )
    return DirenvResult(path, False, cause)


async def _ground_for_trust(
    job: Job, direnv: Direnv, directory: str, kinds: list[ProjectType]
) -> str | None:
    content = await read_in_thread(read_text, f"{job.root}/{beneath(directory, ENVRC)}") or ""
    in_main = beneath(job.origin.directory, directory)
    file = f"{in_main}/{ENVRC}"
    theirs = await read_in_thread(read_text, file) if os.path.isfile(file) else None
    # Our line would run an `activate` that came with the repository.
    venv = beneath(directory, VENV)
    ours_are_safe = not (job.tree.tracks(venv) or job.tree.tracked_beneath(venv))
    if _inherits(content):
        above = await read_in_thread(_nearest_above, job, directory)
        if above is not None and not await direnv.is_allowed(beneath(job.root, above)):
            return None
    if ours_are_safe and is_all_ours(content):
        return "setup wrote it"
    if theirs is None:
        return None
    same = content == theirs or (ours_are_safe and content == with_our_lines(theirs, kinds))
    return (
        "it is allowed in the main checkout" if same and await direnv.is_allowed(in_main) else None
    )
