"""Words the message of a squash or merge commit, and passes it through the commit-msg hook."""

import fnmatch
import os
import re
from collections.abc import Sequence

from worktreed.base.atomic_write import create_file
from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.paths import read_bytes
from worktreed.base.tasks import finish_in_thread, read_in_thread, run_both
from worktreed.base.text import without_colours
from worktreed.git.config import Config
from worktreed.git.runner import LONG_TIMEOUT_S
from worktreed.landing.own_commits import Author, OwnCommit, OwnCommits
from worktreed.lifecycle.change_context import ChangeContext
from worktreed.lifecycle.fork_code import has_unaccepted_code
from worktreed.lifecycle.git_hooks import hook_commands, hook_env, relative_hooks_folder, run_hook
from worktreed.store.state import records_of

_EVENT = "commit-msg"
_MAX_LINES_SHOWN = 20
_CO_AUTHOR = re.compile(rb"^co-authored-by: *(.*<(.*)>) *$", re.IGNORECASE | re.MULTILINE)


def given_message(message: str) -> bytes:
    """Return a message that the user gave, as `git commit -m` would store it."""
    if "\0" in message or not (tidied := _tidy(os.fsencode(message))):
        raise Failure(
            Code.INVALID_PARAMS,
            "the commit message is empty, or has a NUL character",
            "give some text, or leave the message out to get the default one",
        )
    return tidied


def _tidy(message: bytes) -> bytes:
    """Remove spare whitespace as git does. A line that starts with `#` stays."""
    lines = b"\n".join(line.rstrip(b" \t\r") for line in message.split(b"\n"))
    text = re.sub(rb"\n{3,}", b"\n\n", lines).strip(b"\n")
    return text + b"\n" if text else b""


def merge_message(config: Config, merged: str, into: str | None) -> bytes:
    """Return git's own message for a merge. `merged` is a phrase such as `branch 'x'`."""
    patterns = list(config.get_all("merge.suppressDest") or ("main", "master"))
    # An empty value cancels the patterns that were listed before it.
    while "" in patterns:
        del patterns[0]
    into = into or "HEAD"
    is_implied = any(fnmatch.fnmatchcase(into, pattern) for pattern in patterns)
    return os.fsencode(f"Merge {merged}\n" if is_implied else f"Merge {merged} into {into}\n")


async def squash_message(
    change: ChangeContext, commits: Sequence[OwnCommit], given: bytes | None
) -> bytes:
    """Return `given` or all the messages, and credit everyone but the first commit's author."""
    message = given or _tidy(b"\n\n".join(commit.message for commit in commits))
    people: dict[bytes, bytes] = {}
    for commit in commits:
        people.setdefault(commit.author.email.lower(), commit.author.identity)
        for identity, email in _CO_AUTHOR.findall(commit.message):
            people.setdefault(email.lower(), identity)
    if not (co_authors := list(people.values())[1:]):
        return message
    finished = await change.git.read(
        change.repo_location, "interpret-trailers", "--no-divider", "--where=end",
        "--if-exists=addIfDifferent", "--if-missing=add",
        *(f"--trailer=Co-authored-by: {os.fsdecode(each)}" for each in co_authors), stdin=message,
    )  # fmt: skip
    return finished.stdout


async def pass_through_hook(
    change: ChangeContext,
    config: Config,
    own: OwnCommits,
    message: bytes,
    author: Author | None,
    scratch: str,
) -> bytes:
    """Return the message as the user's commit-msg hooks leave it, or raise if one rejects it."""
    checkout = await _checkout_with_hooks(change, config, own)
    if not (commands := hook_commands(change, config, _EVENT, checkout)):
        return message
    file = f"{scratch}/COMMIT_EDITMSG"
    await finish_in_thread(lambda: create_file(file, message, mode=0o600, durable=False))
    env = {**await hook_env(change), **(author.env if author else {}), "GIT_EDITOR": ":"}
    hint = "give a message that the hook accepts, with `land -m MESSAGE`"
    for command in commands:
        try:
            finished = await run_hook(change, [*command, file], checkout, env)
        except TimeoutError:
            raise operational_failure(
                f"the commit-msg hook did not finish in {LONG_TIMEOUT_S} s", "fix the hook"
            ) from None
        if finished.status:
            output = without_colours(os.fsdecode(finished.stdout + finished.stderr))
            cause = "the commit-msg hook rejected the message"
            raise Failure(Code.CHECK_FAILED, cause, hint, output.splitlines()[-_MAX_LINES_SHOWN:])
    edited = _tidy(await read_in_thread(read_bytes, file))
    if b"\0" in edited or (message and not edited):
        raise Failure(Code.CHECK_FAILED, "the commit-msg hook left no message", hint)
    return edited


async def _checkout_with_hooks(change: ChangeContext, config: Config, own: OwnCommits) -> str:
    """Return the checkout to run the hooks in, which is the worktree itself if it has them.

    A tool such as husky generates its hooks in one checkout only. And the hooks among a fork's
    files are a stranger's code. In both cases, another checkout's hooks judge the message.
    """
    if (folder := relative_hooks_folder(change, config)) is None:
        return str(own.location)
    worktrees, records = await run_both(change.repo.worktrees, lambda: records_of(change.repo))
    first = (own.location.git_dir, worktrees[0].git_dir, change.repo.here.git_dir)
    trusted = [
        each.path
        for git_dir in first
        for each in worktrees
        if each.git_dir == git_dir
        and not has_unaccepted_code(config, each.branch, records.get(each.token or ""))
    ]
    with_hook = await read_in_thread(
        lambda: [path for path in trusted if os.path.exists(f"{path}/{folder}/{_EVENT}")]
    )
    return next(iter(with_hook + trusted), own.location.common_dir)
