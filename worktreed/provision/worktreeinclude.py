"""Lists the files that `.worktreeinclude` selects for copying into each new worktree.

That file is at the root of the source checkout (normally the main one), and has the syntax of
`.gitignore`. It selects the files that match its patterns and that git also ignores.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from worktreed.base.paths import is_real_folder
from worktreed.base.tasks import read_in_thread
from worktreed.base.text import abbreviated_list
from worktreed.git.index import TrackedPaths, ignored_among
from worktreed.git.location import Location
from worktreed.git.runner import Git, split_nul
from worktreed.git.sandbox_placeholders import is_placeholder_on_disk
from worktreed.git.worktrees import Worktree
from worktreed.worktrees.setup_files import INCLUDE_NAME
from worktreed.worktrees.yaml_file import invalid, read_limited

# Only a pattern that names one of these folders reaches inside them. A plain pattern such as `.env`
# is not meant for the packages there, and they are slow to search.
_SKIPPED_UNLESS_NAMED = ("node_modules", ".venv", "venv")


@dataclass(frozen=True, slots=True)
class Included:
    """What `.worktreeinclude` selects, as paths relative to the source checkout."""

    # A path that ends in a slash is a clone of another repository, which is copied whole.
    paths: list[str] = field(default_factory=list)
    # The patterns also match the paths in these two lists, which are not copied.
    not_ignored: list[str] = field(default_factory=list)
    other_worktrees: list[str] = field(default_factory=list)

    def warnings_for(self, root: str) -> list[str]:
        """Name what the worktree at `root` lacks of the paths that are not copied, and say why."""
        not_ignored, other_worktrees = (
            [path for path in paths if not os.path.lexists(f"{root}/{path}")]
            for paths in (self.not_ignored, self.other_worktrees)
        )
        warnings = [
            f"left out {path}: it is a worktree of another repository, and a copy would share its "
            "index and HEAD"
            for path in other_worktrees
        ]
        return [*warnings, not_ignored_warning(not_ignored)] if not_ignored else warnings


async def included_files(git: Git, checkout: Location, worktrees: Sequence[Worktree]) -> Included:
    root = checkout.require_root()
    file = f"{root}/{INCLUDE_NAME}"
    if not os.path.lexists(file):
        return Included()
    patterns = await read_in_thread(read_limited, file)
    if b"\0" in patterns:
        raise invalid(file, "it is not UTF-8 text, and git could not read it", "save it as UTF-8")
    if re.search(rb"\r[^\r\n]", patterns):
        raise invalid(
            file,
            "its lines end in CR alone, which git does not read",
            "save it with LF line endings",
        )
    matching = await _matching_paths(git, checkout, file, patterns)
    ignored = await ignored_among(git, checkout, matching, TrackedPaths())
    own_worktrees = {f"{each.path}/" for each in worktrees}
    wanted = [path for path in matching if f"{root}/{path}" not in own_worktrees]
    return await read_in_thread(_select, root, wanted, ignored)


async def _matching_paths(git: Git, checkout: Location, file: str, patterns: bytes) -> list[str]:
    """Return the untracked paths that the patterns match, whether or not git ignores them."""

    async def list_files(*arguments: str) -> list[str]:
        listed = await git.read(checkout, "ls-files", "-z", "--others", "--ignored", *arguments)
        return split_nul(listed.stdout)

    skipped = [f":(exclude,glob)**/{name}/**" for name in _SKIPPED_UNLESS_NAMED]
    found = await list_files(f"--exclude-from={file}", "--", *skipped)
    lines = [line.rstrip("\r ") for line in os.fsdecode(patterns).lstrip("\ufeff").split("\n")]
    naming = {line for line in lines if not line.startswith(("#", "!")) and _names_skipped(line)}
    if naming:
        kept = (line for line in lines if line in naming or line.startswith("!"))
        found += await list_files(*(f"--exclude={line}" for line in kept))
    return list(dict.fromkeys(found))


def _names_skipped(pattern: str) -> bool:
    return any(part.strip("*") in _SKIPPED_UNLESS_NAMED for part in pattern.split("/"))


def _select(root: str, matching: list[str], ignored: set[str]) -> Included:
    """Divide the matching paths into those to copy and those to warn of. This does blocking I/O."""
    included = Included()
    for path in matching:
        if is_placeholder_on_disk(root, path) or path == INCLUDE_NAME:
            continue
        if path not in ignored:
            included.not_ignored.append(path)
        elif path.endswith("/") and not is_real_folder(f"{root}/{path}.git"):
            included.other_worktrees.append(path)
        else:
            included.paths.append(path)
    return included


def not_ignored_warning(paths: list[str]) -> str:
    return (
        f"left out {abbreviated_list(paths)}: only what git ignores is copied, so that a copy "
        "cannot be committed. Add a rule to .gitignore, then run `worktreectl setup`"
    )
