"""Commits that hold their parent's tree and the named files, whatever any index holds."""

import os
from collections.abc import Mapping

from worktreed.base.errors import Code, Failure, operational
from worktreed.base.tasks import map_concurrently, together
from worktreed.git.location import Location
from worktreed.git.runner import ANY_STATUS, records
from worktreed.lifecycle.change import ChangeContext


class InTheWay(Failure):
    def __init__(self, name: str) -> None:
        message = f"{name} is a file, a link or a submodule, and not a folder"
        super().__init__(Code.OPERATIONAL_ERROR, message, "commit the file by hand")


async def store_blob(
    change: ChangeContext, where: Location, content: bytes, path: str | None
) -> str:
    """With a path, it goes through that path's filters, as `git add` would send it."""
    filters = [f"--path={path}"] if path else []
    stored = await change.git.run(where, "hash-object", "-w", "--stdin", *filters, stdin=content)
    return stored.text


async def commit_blobs(
    change: ChangeContext, where: Location, parent: str, blobs: Mapping[str, str], message: str
) -> str:
    """Moves no ref and runs no hook."""
    tree, config = await together(
        lambda: _tree_with(change, where, parent, blobs), change.repo.config
    )
    about = ("-p", parent, "-m", message, tree)
    if config.is_true("commit.gpgSign"):
        signed = await change.git.run(where, "commit-tree", "--gpg-sign", *about, ok=ANY_STATUS)
        if not signed.status:
            return signed.text
        change.warn(f"the commit '{message.splitlines()[0]}' is not signed: {signed.complaint}")
    made = await change.git.run(where, "commit-tree", *about, ok=ANY_STATUS)
    if made.status:
        hint = "check `git config user.name` and `git config user.email`"
        raise operational(f"git cannot make a commit: {made.complaint}", hint)
    return made.text


async def _tree_with(
    change: ChangeContext, where: Location, tree: str | None, blobs: Mapping[str, str]
) -> str:
    listed = (await change.git.read(where, "ls-tree", "-z", tree)).stdout if tree else b""
    entries = {name: about for about, _, name in (r.partition("\t") for r in records(listed))}
    inner: dict[str, dict[str, str]] = {}
    for path, blob in blobs.items():
        name, _, rest = path.partition("/")
        if rest:
            inner.setdefault(name, {})[rest] = blob
        else:
            mode = "100755" if entries.get(name, "").startswith("100755") else "100644"
            entries[name] = f"{mode} blob {blob}"

    async def rewrite(name: str) -> None:
        _, kind, old = entries[name].split() if name in entries else (None, "tree", None)
        if kind != "tree":
            raise InTheWay(name)
        entries[name] = f"040000 tree {await _tree_with(change, where, old, inner[name])}"

    await map_concurrently(rewrite, list(inner))
    listing = os.fsencode("".join(f"{about}\t{name}\0" for name, about in entries.items()))
    # A partial clone lacks some of the objects that a tree names.
    return (await change.git.run(where, "mktree", "-z", "--missing", stdin=listing)).text
