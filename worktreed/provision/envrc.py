"""Writes the `.envrc` file of each environment, and has direnv allow the trustworthy ones.

An environment is a project folder whose dependencies setup installs. Setup adds a few fixed lines,
called our lines, around whatever the user has in that folder's `.envrc`. Only `provision`, which
commits them, adds them to a tracked file.

An `.envrc` runs as shell code. So setup allows one only if the file holds nothing but our lines, or
if the user has already allowed the rest of it, here or in the source checkout.
"""

import os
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
from worktreed.lifecycle.project_programs import VENV
from worktreed.provision.config import ProjectType
from worktreed.provision.dotenv import DOTENV_LINE, install_dotenv_script, keys_left_out
from worktreed.provision.envrc_lines import (
    INHERIT_LINE,
    PORTS_LINE,
    SUGGESTED_PORTS_LINE,
    has_only_our_lines,
    inherits,
    missing_trailing_lines,
    outdated_lines,
    with_our_lines,
)
from worktreed.provision.envrc_ports import needs_envrc, with_closing_line
from worktreed.provision.inventory import is_sample, shallowest_first
from worktreed.provision.job import SetupJob


@dataclass(frozen=True, slots=True)
class WrittenEnvrc:
    """An `.envrc` file that has our lines. Its path is relative to the worktree's root."""

    path: str
    # This is None if setup has just made the file.
    previous_content: str | None
    content: str
    # This is true if setup changed a file that direnv allowed, which ends that permission.
    was_allowed: bool


class DirenvResult(Model):
    """Whether direnv will load one `.envrc` file of the worktree."""

    path: Annotated[str, about("The path of the `.envrc` file, relative to the worktree's root.")]
    allowed: Annotated[bool, about("True if direnv is now allowed to load the file.")]
    reason: Annotated[
        str, about("Why the file is allowed, or why it is not, for a person to read.")
    ]


def _content(folder: str) -> str | None:
    """Return the text of the folder's `.envrc`, or None if it has none. This does blocking I/O."""
    file = f"{folder}/{ENVRC}"
    return read_text(file) if os.path.isfile(file) else None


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
    if job.variables and needs_envrc(job.variables) and Direnv.find(job.change.git.env):
        found[""] = []
    # Our lines are kept up to date even where the project that they were written for has gone.
    for directory in ["", *map(os.path.dirname, job.files.named(ENVRC))]:
        content = _content(join_relative(job.root, directory)) or ""
        if outdated_lines(content) and not is_sample(join_relative(directory, ENVRC)):
            found[directory] = []
    for directory, project_type in environments:
        found.setdefault(directory, []).append(project_type)
    return found


async def write_envrcs(
    job: SetupJob, types_by_directory: dict[str, list[ProjectType]], *, edit_tracked: bool
) -> list[WrittenEnvrc]:
    """Add our lines to each folder's `.envrc`, or suggest them for a file that must not be edited.

    Return the files that are ours to edit, whether or not they had our lines before.
    """
    if types_by_directory:
        await install_dotenv_script(job.change)
    direnv, written = Direnv.find(job.change.git.env), []
    for directory in sorted(types_by_directory, key=len):
        path, project_types = join_relative(directory, ENVRC), types_by_directory[directory]
        if job.files.tracks(path) and not edit_tracked:
            await read_in_thread(_suggest_lines, job, directory, project_types)
            continue
        before, content = await read_in_thread(_old_and_new_content, job, directory, project_types)
        file = f"{job.root}/{path}"
        if os.path.islink(file) or (before is None and os.path.lexists(file)):
            if content != before:
                job.change.warn(f"{path} is a link or a folder, so it was left as it is")
            continue
        was_allowed = False
        if content != before:
            was_allowed = bool(direnv and await direnv.is_allowed(os.path.dirname(file)))
            await finish_in_thread(_write, job, path, before, content)
        written.append(WrittenEnvrc(path, before, content, was_allowed))
    return written


def _suggest_lines(job: SetupJob, directory: str, project_types: list[ProjectType]) -> None:
    """Tell the user what a tracked `.envrc` could add or replace. This does blocking I/O."""
    path = join_relative(directory, ENVRC)
    if (content := _content(join_relative(job.root, directory))) is None:
        return
    if outdated := outdated_lines(content):
        changes = ", and ".join(f"`{old}` with `{new}`" for old, new in outdated.items())
        job.change.warn(
            f"{path} is tracked, and has lines from an earlier worktreed that can override "
            f".env.test or fail without a {VENV}. Replace {changes}"
        )
    elif PORTS_LINE not in content:
        advice = f"add `{SUGGESTED_PORTS_LINE}` at its top"
        if trailing := missing_trailing_lines(content, project_types):
            advice += f", and {' and '.join(f'`{line}`' for line in trailing)} at its end"
        job.change.warn(
            f"{path} is tracked, so setup left it alone. `worktreectl run` needs no change; for "
            f"direnv to give your shell this worktree's environment too, {advice}"
        )


def _old_and_new_content(
    job: SetupJob, directory: str, project_types: list[ProjectType]
) -> tuple[str | None, str]:
    """Return the text of the folder's `.envrc`, and that text with our lines.

    This function does blocking I/O.
    """
    before = _content(join_relative(job.root, directory))
    if before is not None:
        source_content = _content(join_relative(job.source_checkout.directory, directory))
        content = with_our_lines(before, project_types, source_content or "")
        return before, with_closing_line(content, job.variables)
    above = _nearest_envrc_folder(job, directory)
    inherited = "" if above is None else _content(join_relative(job.root, above)) or ""
    must_inherit = inherits(inherited) or not has_only_our_lines(inherited)
    return None, with_our_lines(f"{INHERIT_LINE}\n" if must_inherit else "", project_types)


def _write(job: SetupJob, path: str, before: str | None, content: str) -> None:
    manifest = AssetManifest(job.root, job.files.location.git_dir)
    is_ours = before is None or manifest.is_untouched(path)
    old = None if before is None else os.fsencode(before)
    replace_if_unchanged(f"{job.root}/{path}", old, os.fsencode(content), umask=job.umask)
    # Record the file in the asset manifest. A removal must be able to tell this file from a file of
    # the user's that our ignore rules hide.
    if is_ours:
        manifest.note(path, manifest.source_stamp(path) or NO_SOURCE)
        manifest.save()


async def allow_envrcs(
    job: SetupJob, types_by_directory: dict[str, list[ProjectType]], written: list[WrittenEnvrc]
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
            partial(_allow, job, direnv, types_by_directory, written), level
        )
        found |= zip(level, direnv_results, strict=True)
    await map_concurrently(partial(_name_keys_left_out, job), directories)
    return [found[each] for each in directories]


async def _name_keys_left_out(job: SetupJob, directory: str) -> None:
    folder = join_relative(job.root, directory)
    if DOTENV_LINE in (await read_in_thread(_content, folder) or "") and (
        keys := await keys_left_out(folder, job.change.git.env)
    ):
        job.change.warn(
            f"direnv leaves these keys of {join_relative(directory, '.env')} for your programs to "
            f"load themselves: {keys}"
        )


async def _allow(
    job: SetupJob,
    direnv: Direnv,
    types_by_directory: dict[str, list[ProjectType]],
    written: list[WrittenEnvrc],
    directory: str,
) -> DirenvResult:
    folder, path = join_relative(job.root, directory), join_relative(directory, ENVRC)
    edit = next((each for each in written if each.path == path), None)
    project_types = types_by_directory.get(directory, [])
    reason = await _reason_to_trust(job, direnv, directory, project_types, edit)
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
    job: SetupJob,
    direnv: Direnv,
    directory: str,
    project_types: list[ProjectType],
    edit: WrittenEnvrc | None,
) -> str | None:
    """Return why the folder's `.envrc` is safe to allow, or None if it might not be safe."""
    content = await read_in_thread(_content, join_relative(job.root, directory)) or ""
    source_folder = join_relative(job.source_checkout.directory, directory)
    source_content = await read_in_thread(_content, source_folder)
    our_lines_are_safe = _are_our_lines_safe(job, directory)
    if inherits(content):
        above = await read_in_thread(_nearest_envrc_folder, job, directory)
        if above is not None and not await direnv.is_allowed(join_relative(job.root, above)):
            return None
    if our_lines_are_safe and has_only_our_lines(content):
        return "setup wrote it"
    if our_lines_are_safe and edit and edit.was_allowed and edit.content == content:
        return "it was allowed before setup added its lines"
    if source_content is None:
        return None
    same = content == source_content or (
        our_lines_are_safe
        and content
        == with_closing_line(with_our_lines(source_content, project_types), job.variables)
    )
    if same and await direnv.is_allowed(source_folder):
        return "it is allowed in the main checkout"
    return None


def _are_our_lines_safe(job: SetupJob, directory: str) -> bool:
    """Return False if our lines could run a script that came with the repository.

    That is so if git tracks the virtual environment, or files that git would take for the git
    directory of this folder.
    """
    venv = join_relative(directory, VENV)
    heads = (f"{folder}/HEAD" for folder in path_and_parents(directory))
    return not (any(map(job.files.tracks, (venv, *heads))) or job.files.tracked_beneath(venv))
