"""This module warns when the name of a new branch suggests that the user wanted existing code.

`create 8.1.7` and `create pull/42/head` make a branch of that name from the base, although the name
is that of a tag or a pull request. The worktree then has the base's code under a misleading name.
"""

import contextlib
import re

from worktreed.base.errors import Failure
from worktreed.base.text import shell_word
from worktreed.git.refs import LOCAL, REMOTE, resolve_commit, short_name
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.fetch import remote_tags
from worktreed.worktrees.bases import Bases

_TAGS = "refs/tags/"
_REQUEST = re.compile(
    r"(?:(?P<pr>(?:pulls?|pull-requests|pr)[/-]|pr|#)|(?:merge[-_]requests|mr)[/-]|mr|!)"
    r"(?P<number>[1-9][0-9]*)(?:/(?:head|merge|from))?",
    re.IGNORECASE,
)
_VERSION = re.compile(r"v[0-9]+|v?[0-9]+\.[0-9]+[\w.+-]*")
_ABBREVIATED_ID = re.compile(r"[0-9a-f]{7,}")


async def warn_of_mistaken_name(
    change: ChangeContext, bases: Bases, branch: str, start: str, *, offline: bool
) -> None:
    """Warn if the new `branch`, which starts from `start`, is named like some other code."""
    # This is only advice, so a git call that fails must not undo the create.
    with contextlib.suppress(Failure):
        if meant := await _probably_meant(change, bases, branch, offline):
            what, command = meant
            change.warn(
                f"{branch} is a new branch with the code of {start}; if you meant {what}: {command}"
            )


async def _probably_meant(
    change: ChangeContext, bases: Bases, name: str, offline: bool
) -> tuple[str, str] | None:
    """Return what else the name stands for, and the command that gives a worktree of that."""
    if request := _REQUEST.fullmatch(name):
        kind, prefix = ("pull", "pr") if request["pr"] else ("merge", "mr")
        number = request["number"]
        return f"{kind} request {number}", f"worktreectl create {prefix}:{number}"

    def create_from(base: str) -> str:
        return f"worktreectl create {shell_word(f'from-{name}')} --base {shell_word(base)}"

    is_version = _VERSION.fullmatch(name)
    tags = [name, name[1:] if name[0] == "v" else f"v{name}"] if is_version else [name]
    # The command gives the ref in full, because the short name now means the new branch.
    candidates = [*(_TAGS + tag for tag in tags), f"refs/{name}"]
    listed = await change.git.read(
        change.repo_location, "for-each-ref", "--format=%(refname)", *candidates
    )
    if ref := next((ref for ref in candidates if ref in listed.text.split("\n")), None):
        if ref.startswith((LOCAL, REMOTE)):
            return f"the branch {short_name(ref)}", create_from(ref)
        what = f"the tag {ref.removeprefix(_TAGS)}" if ref.startswith(_TAGS) else ref
        return what, create_from(ref)
    if _ABBREVIATED_ID.fullmatch(name):
        objects = await change.git.read(change.repo_location, "rev-parse", f"--disambiguate={name}")
        for object_id in objects.text.split():
            if commit := await resolve_commit(change.git, change.repo_location, object_id):
                return "that commit", create_from(commit)
    # A create fetches no tags, so the latest release is often only on the remote.
    if is_version and bases.remotes and not offline:
        remote = bases.remotes[0]
        for tag in await remote_tags(change, remote, tags):
            fetch_tag = f"git fetch {shell_word(remote)} tag {shell_word(tag)}"
            return f"the tag {tag} of {remote}", f"{fetch_tag} && {create_from(_TAGS + tag)}"
    return None
