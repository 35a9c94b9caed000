"""Builds commits from a parent's tree and a few named files, without using an index.

Whatever the user has staged therefore cannot get into such a commit.
"""

from collections.abc import Mapping

from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.tasks import map_concurrently, run_both
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, join_nul, split_nul
from worktreed.lifecycle.change_context import ChangeContext


class PathConflict(Failure):
    """Raised when a file cannot be committed, because a parent of its path is no folder in git."""

    def __init__(self, name: str) -> None:
        message = f"{name} is a file, a link or a submodule, and not a folder"
        super().__init__(Code.OPERATIONAL_ERROR, message, "commit the file by hand")


async def store_blob(
    change: ChangeContext, location: Location, content: bytes, path: str | None
) -> str:
    """Write `content` to the object database, and return the blob's id.

    If `path` is given, the content goes through that path's filters, as it would with `git add`.
    """
    filters = [f"--path={path}"] if path else []
    stored = await change.git.run(location, "hash-object", "-w", "--stdin", *filters, stdin=content)
    return stored.text


async def commit_blobs(
    change: ChangeContext, location: Location, parent: str, blobs: Mapping[str, str], message: str
) -> str:
    """Return a new child of `parent` that adds or replaces `blobs`, a map from path to blob id.

    No ref is moved, and no hook runs.
    """
    tree, config = await run_both(
        lambda: _tree_with(change, location, parent, blobs), change.repo.config
    )
    arguments = ("-p", parent, "-m", message, tree)
    if config.is_true("commit.gpgSign"):
        signed = await change.git.run(
            location, "commit-tree", "--gpg-sign", *arguments, ok=ANY_STATUS
        )
        if not signed.status:
            return signed.text
        change.warn(f"the commit '{message.splitlines()[0]}' is not signed: {signed.error_summary}")
    unsigned = await change.git.run(location, "commit-tree", *arguments, ok=ANY_STATUS)
    if unsigned.status:
        hint = "check `git config user.name` and `git config user.email`"
        raise operational_failure(f"git cannot make a commit: {unsigned.error_summary}", hint)
    return unsigned.text


async def _tree_with(
    change: ChangeContext, location: Location, tree: str | None, blobs: Mapping[str, str]
) -> str:
    """Write a copy of `tree` that also holds `blobs`, and return its id. None is the empty tree."""
    listed = (await change.git.read(location, "ls-tree", "-z", tree)).stdout if tree else b""
    entries = {name: header for header, _, name in (r.partition("\t") for r in split_nul(listed))}
    blobs_by_folder: dict[str, dict[str, str]] = {}
    for path, blob in blobs.items():
        name, _, rest = path.partition("/")
        if rest:
            blobs_by_folder.setdefault(name, {})[rest] = blob
        else:
            mode = "100755" if entries.get(name, "").startswith("100755") else "100644"
            entries[name] = f"{mode} blob {blob}"

    async def rewrite_folder(name: str) -> None:
        _, object_type, old_tree = (
            entries[name].split() if name in entries else (None, "tree", None)
        )
        if object_type != "tree":
            raise PathConflict(name)
        entries[name] = (
            f"040000 tree {await _tree_with(change, location, old_tree, blobs_by_folder[name])}"
        )

    await map_concurrently(rewrite_folder, list(blobs_by_folder))
    listing = join_nul(f"{header}\t{name}" for name, header in entries.items())
    # `--missing` is needed because a partial clone lacks some of the objects that a tree names.
    return (await change.git.run(location, "mktree", "-z", "--missing", stdin=listing)).text
