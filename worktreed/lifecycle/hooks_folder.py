"""This module makes git's hooks run in a new worktree, or warns that they do not.

git resolves a relative `core.hooksPath` in each worktree, and silently runs no hook if the folder
is absent. Tools such as husky generate that folder, or a part of it, and have git ignore it. So its
ignored files are copied from a checkout that has them, provided that git ignores the copies too.
"""

import contextlib
import os
import re
import stat

from worktreed.base.atomic_write import create_file
from worktreed.base.errors import Failure
from worktreed.base.paths import is_within, names_in, read_bytes
from worktreed.base.tasks import finish_in_thread, read_in_thread
from worktreed.base.text import abbreviated_list, shell_word
from worktreed.git.config import Config, expand_path
from worktreed.git.index import ignoring_rules
from worktreed.git.location import Location
from worktreed.git.runner import split_nul
from worktreed.lifecycle.change_context import ChangeContext

_HOOK_NAME = re.compile(
    r"(pre|post)-[a-z-]+|(prepare-commit|commit|applypatch)-msg|reference-transaction"
)
# A folder with more ignored files than this holds something other than hooks.
_MAX_FILES = 100
_MAX_FILE_BYTES = 1 << 20
# These folders belong to git or to an installer, which would be misled by a partial copy.
_NEVER_COPIED = frozenset((".", "..", ".git", "node_modules", ".venv", "vendor"))


async def provide_hooks(
    change: ChangeContext, location: Location, config: Config, *, may_copy: bool = True
) -> None:
    """Copy the ignored files of the hooks folder, and warn of the hooks that are still absent.

    `config` is the worktree's. Without `may_copy`, there is only the warning.
    """
    configured = config.get("core.hooksPath")
    if not configured or os.path.isabs(expand_path(change.git, configured)):
        return
    root, folder = location.require_root(), os.path.normpath(configured)
    main, *linked = await change.repo.worktrees()
    others = [each.path for each in (linked if main.bare else [main])] + [str(change.repo.here)]
    source = await read_in_thread(
        lambda: next((each for each in others if each != root and hooks_in(each, folder)), None)
    )
    if source is None:
        return
    if may_copy and _NEVER_COPIED.isdisjoint(folder.split("/")):
        # Whatever could not be copied is named by the warning below.
        with contextlib.suppress(Failure, OSError):
            await _copy_ignored_files(change, source, location, folder)
    if absent := await read_in_thread(lambda: hooks_in(source, folder) - hooks_in(root, folder)):
        change.warn(
            f"git will not run these hooks in {os.path.basename(root)}: "
            f"{abbreviated_list(sorted(absent))}. core.hooksPath is {configured}, and they are not "
            "there in this worktree; install them there, or share one folder: "
            f"git config core.hooksPath {shell_word(os.path.normpath(f'{source}/{folder}'))}"
        )


def hooks_in(root: str, folder: str) -> set[str]:
    """Return the names of the hooks that git would run from a folder. This does blocking I/O."""
    path = os.path.join(root, folder)
    try:
        names = filter(_HOOK_NAME.fullmatch, names_in(path))
    except OSError:
        return set()
    return {name for name in names if os.access(f"{path}/{name}", os.X_OK)}


async def _copy_ignored_files(
    change: ChangeContext, source: str, location: Location, folder: str
) -> None:
    source_location, root = await change.repo.locate(source), location.require_root()
    listed = await change.git.read(
        source_location, "ls-files", "-z", "--others", "--ignored", "--exclude-standard",
        "--", f":(literal){folder}",
    )  # fmt: skip
    if len(paths := split_nul(listed.stdout)) > _MAX_FILES:
        return
    paths = await read_in_thread(lambda: [p for p in paths if not os.path.lexists(f"{root}/{p}")])
    # A `.gitignore` that ignores itself, as husky's does, is copied first. It then covers the rest.
    rules = await ignoring_rules(change.git, source_location, paths)
    first = [path for path, rule in rules.items() if rule.file == path]
    await finish_in_thread(_copy, source, root, first)
    ignored = await ignoring_rules(change.git, location, paths)
    await finish_in_thread(_copy, source, root, [path for path in ignored if path not in first])


def _copy(source: str, root: str, paths: list[str]) -> None:
    """Copy files and links. Nothing is overwritten, and no link leads a copy out of `root`."""
    for path in paths:
        original, copy = f"{source}/{path}", f"{root}/{path}"
        if not is_within(os.path.realpath(os.path.dirname(copy)), root):
            continue
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if stat.S_ISLNK(mode := os.lstat(original).st_mode):
            os.symlink(os.readlink(original), copy)
        else:
            content = read_bytes(original, _MAX_FILE_BYTES)
            create_file(copy, content, mode=mode & 0o777, durable=False)
