"""Writes the `.envrc` file of each environment, and has direnv allow the trustworthy ones.

An environment is a project folder whose dependencies setup installs. Setup adds a few fixed lines,
called our lines here, around whatever the user has in that folder's `.envrc`.

An `.envrc` runs as shell code. So setup allows one only if the file holds nothing but our lines, or
if the user has already allowed the rest of it in the source checkout (normally the main one).
"""

import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from worktreed.base.atomic_write import replace_if_unchanged
from worktreed.base.paths import is_within, join_relative, path_and_parents, read_text
from worktreed.base.tasks import finish_in_thread, map_concurrently, read_in_thread
from worktreed.base.text import shell_word
from worktreed.base.wire import Model, about
from worktreed.lifecycle.asset_manifest import NO_SOURCE, AssetManifest
from worktreed.lifecycle.direnv import ENVRC, Direnv
from worktreed.lifecycle.port_leases import PORT_FILE
from worktreed.provision.config import ProjectType
from worktreed.provision.inventory import is_sample, shallowest_first
from worktreed.provision.job import SetupJob
from worktreed.provision.toolchains import VENV

# These lines go before the user's own, which can then use or override the variables that these set.
# The port offset's value is kept in the worktree's git directory, so that the line which loads it
# is the same in every checkout.
_LEADING_LINES = (
    f'dotenv_if_exists "$(git rev-parse --git-path {PORT_FILE})"',
    "dotenv_if_exists .env",
)
# These lines go after the user's own, so that the project's programs come first on PATH.
_TRAILING_LINE_BY_TYPE = {
    ProjectType.PYTHON: f"source {VENV}/bin/activate",
    ProjectType.NODE: "PATH_add node_modules/.bin",
}
# direnv loads only the nearest `.envrc`. Without this line, a new file would hide the project's own
# `.envrc` in a folder above.
_INHERIT_LINE = "source_up_if_exists"


@dataclass(frozen=True, slots=True)
class WrittenEnvrc:
    """An `.envrc` file that has our lines. Its path is relative to the worktree's root."""

    path: str
    project_types: list[ProjectType]
    content: str

    @property
    def initial_content(self) -> str:
        """Return the text that setup would start this file with if the file were new."""
        return f"{_INHERIT_LINE}\n" if _inherits(self.content) else ""


class DirenvResult(Model):
    """Whether direnv will load one `.envrc` file of the worktree."""

    path: Annotated[str, about("The path of the `.envrc` file, relative to the worktree's root.")]
    allowed: Annotated[bool, about("True if direnv is now allowed to load the file.")]
    reason: Annotated[
        str, about("Why the file is allowed, or why it is not, for a person to read.")
    ]


def with_our_lines(content: str, project_types: Collection[ProjectType]) -> str:
    """Return `content` with those of our lines added that it lacks.

    A first line that is a shebang, or that loads the `.envrc` above, stays first.
    """
    present = {line.strip() for line in content.split("\n")}
    leading = "".join(f"{line}\n" for line in _LEADING_LINES if line not in present)
    trailing = "".join(
        f"{text}\n"
        for project_type, text in _TRAILING_LINE_BY_TYPE.items()
        if project_type in project_types and text not in present
    )
    if content and not content.endswith("\n") and (leading or trailing):
        content += "\n"
    insert_at = (
        content.index("\n") + 1 if leading and content.startswith(("#!", _INHERIT_LINE)) else 0
    )
    return content[:insert_at] + leading + content[insert_at:] + trailing


def _inherits(content: str) -> bool:
    return _INHERIT_LINE in content.split("\n")


def has_only_our_lines(content: str) -> bool:
    our_lines = {"", _INHERIT_LINE, *_LEADING_LINES, *_TRAILING_LINE_BY_TYPE.values()}
    return our_lines.issuperset(content.split("\n"))


def _nearest_envrc_folder(job: SetupJob, directory: str) -> str | None:
    """Return the nearest folder above `directory`, in this worktree, that has an `.envrc`.

    This function does blocking I/O.
    """
    above = [*path_and_parents(directory), ""][1:]
    return next(
        (up for up in above if os.path.isfile(f"{job.root}/{join_relative(up, ENVRC)}")), None
    )


def envrc_directories(
    job: SetupJob, environments: list[tuple[str, ProjectType]]
) -> dict[str, list[ProjectType]]:
    """Return each folder that needs an `.envrc`, with the types of the projects in it."""
    found: dict[str, list[ProjectType]] = {}
    # A worktree inside the main checkout needs an `.envrc` at its root. Without one, direnv would
    # load the main checkout's.
    main = job.source_checkout.worktrees[0].path
    is_nested = job.root != main and is_within(job.root, main)
    if (
        is_nested
        and os.path.isfile(f"{main}/{ENVRC}")
        and not os.path.lexists(f"{job.root}/{ENVRC}")
    ):
        found[""] = []
    for directory, project_type in environments:
        found.setdefault(directory, []).append(project_type)
    return found


async def write_envrcs(
    job: SetupJob, types_by_directory: dict[str, list[ProjectType]]
) -> list[WrittenEnvrc]:
    """Add our lines to each folder's `.envrc`.

    Return the files that now have our lines, whether or not they had them before.
    """
    top_down = sorted(types_by_directory, key=len)
    written = [
        await finish_in_thread(_write, job, each, types_by_directory[each]) for each in top_down
    ]
    return list(filter(None, written))


def _write(job: SetupJob, directory: str, project_types: list[ProjectType]) -> WrittenEnvrc | None:
    path = join_relative(directory, ENVRC)
    file = f"{job.root}/{path}"
    exists = os.path.lexists(file)
    before = (read_text(file) or "") if os.path.isfile(file) else ""
    above = None if exists else _nearest_envrc_folder(job, directory)
    inherited = (
        "" if above is None else read_text(f"{job.root}/{join_relative(above, ENVRC)}") or ""
    )
    must_inherit = _inherits(inherited) or not has_only_our_lines(inherited)
    content = with_our_lines(f"{_INHERIT_LINE}\n" if must_inherit else before, project_types)
    if os.path.islink(file) or (exists and not os.path.isfile(file)):
        if content != before:
            job.change.warn(f"{path} is a link or a folder, so it was left as it is")
        return None
    if content != before:
        manifest = AssetManifest(job.root, job.files.location.git_dir)
        is_ours = not exists or manifest.is_untouched(path)
        old = os.fsencode(before) if exists else None
        replace_if_unchanged(file, old, os.fsencode(content), umask=job.umask)
        # Record the file in the asset manifest. A removal must be able to tell this file from a
        # file of the user's that our ignore rules hide.
        if is_ours:
            manifest.note(path, manifest.source_stamp(path) or NO_SOURCE)
            manifest.save()
    return WrittenEnvrc(path, project_types, content)


async def allow_envrcs(
    job: SetupJob, types_by_directory: dict[str, list[ProjectType]]
) -> list[DirenvResult]:
    """Have direnv allow each trustworthy `.envrc` in the worktree, and warn about the others."""
    others = (os.path.dirname(path) for path in job.files.named(ENVRC) if not is_sample(path))
    directories = [
        directory
        for directory in dict.fromkeys([*types_by_directory, *shallowest_first({"", *others})])
        if os.path.isfile(f"{job.root}/{join_relative(directory, ENVRC)}")
    ]
    if (direnv := Direnv.find(job.change.git.env)) is None:
        reason = "direnv is not installed"
        if directories:
            job.change.warn(f"{reason}, so nothing loads {ENVRC}; see https://direnv.net")
        return [DirenvResult(join_relative(each, ENVRC), False, reason) for each in directories]
    # Work from the top down, because a file that loads the `.envrc` above it can be trusted only if
    # that one is allowed.
    found: dict[str, DirenvResult] = {}
    for depth in sorted({len(list(path_and_parents(each))) for each in directories}):
        level = [each for each in directories if len(list(path_and_parents(each))) == depth]
        direnv_results = await map_concurrently(
            partial(_allow, job, direnv, types_by_directory), level
        )
        found |= zip(level, direnv_results, strict=True)
    return [found[each] for each in directories]


async def _allow(
    job: SetupJob, direnv: Direnv, types_by_directory: dict[str, list[ProjectType]], directory: str
) -> DirenvResult:
    folder, path = join_relative(job.root, directory), join_relative(directory, ENVRC)
    reason = await _reason_to_trust(job, direnv, directory, types_by_directory.get(directory, []))
    if reason is None and await direnv.is_allowed(folder):
        return DirenvResult(path, True, "it was already allowed")
    cause = await direnv.allow(folder) if reason else "it runs code that you have not allowed"
    if cause is None:
        return DirenvResult(path, True, reason or "")
    job.change.warn(
        f"{path} is not allowed: {cause}. Read it, then: direnv allow {shell_word(folder)}"
    )
    return DirenvResult(path, False, cause)


async def _reason_to_trust(
    job: SetupJob, direnv: Direnv, directory: str, project_types: list[ProjectType]
) -> str | None:
    """Return why the folder's `.envrc` is safe to allow, or None if it might not be safe."""
    content = await read_in_thread(read_text, f"{job.root}/{join_relative(directory, ENVRC)}") or ""
    source_folder = join_relative(job.source_checkout.directory, directory)
    file = f"{source_folder}/{ENVRC}"
    source_content = await read_in_thread(read_text, file) if os.path.isfile(file) else None
    # If git tracks the virtual environment, our line would run an `activate` script that came with
    # the repository.
    venv = join_relative(directory, VENV)
    our_lines_are_safe = not (job.files.tracks(venv) or job.files.tracked_beneath(venv))
    if _inherits(content):
        above = await read_in_thread(_nearest_envrc_folder, job, directory)
        if above is not None and not await direnv.is_allowed(join_relative(job.root, above)):
            return None
    if our_lines_are_safe and has_only_our_lines(content):
        return "setup wrote it"
    if source_content is None:
        return None
    same = content == source_content or (
        our_lines_are_safe and content == with_our_lines(source_content, project_types)
    )
    if same and await direnv.is_allowed(source_folder):
        return "it is allowed in the main checkout"
    return None
