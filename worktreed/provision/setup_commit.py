"""Commits the `.envrc` files that `provision` wrote, and makes git ignore any others of setup's.

A file is committed only if it is exactly HEAD's version plus the lines that setup adds. The commit
therefore holds nothing of the user's: no secret, and no half-done edit.
"""

import os

import anyio

from worktreed.base.errors import Failure, operational_failure
from worktreed.base.tasks import map_concurrently
from worktreed.git.index import ignoring_rules
from worktreed.git.refs import LOCAL
from worktreed.git.runner import split_nul
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.private_exclude import PRIVATE_RULES
from worktreed.lifecycle.shared_exclude import pattern_for
from worktreed.provision.commits import commit_blobs, store_blob
from worktreed.provision.envrc import WrittenEnvrc
from worktreed.provision.envrc_lines import has_only_our_lines
from worktreed.provision.job import SetupJob

# This differs from git's own reflog message for a commit, which `list` would take for work done in
# the worktree.
_REFLOG_REASON = "worktreed: set up"
_OUR_RULE_FILES = ("info/exclude", PRIVATE_RULES)


async def commit_or_ignore(
    job: SetupJob, worktree: Worktree, written: list[WrittenEnvrc], *, commit_files: bool
) -> str | None:
    """Keep the files out of `git status`. Return the commit's id, or None if none was made."""
    untracked = [each.path for each in written if not job.files.tracks(each.path)]
    rules = await ignoring_rules(job.change.git, job.files.location, untracked)
    # An ignore rule that another worktree's setup added does not mean that the user wants the file
    # ignored.
    new_paths = [
        path
        for path in untracked
        if path not in rules
        or (rules[path].file.endswith(_OUR_RULE_FILES) and rules[path].pattern == pattern_for(path))
    ]

    async def content_in_head(each: WrittenEnvrc) -> str | None:
        if not (worktree.head and job.files.tracks(each.path)):
            return None
        command = "cat-file", "--filters", f"{worktree.head}:{each.path}"
        read = await job.change.git.read(job.files.location, *command, ok=(0, 128))
        return None if read.status else os.fsdecode(read.stdout)

    to_commit: list[WrittenEnvrc] = []
    uncommitted: list[WrittenEnvrc] = []
    head_contents = await map_concurrently(content_in_head, written)
    for each, head_content in zip(written, head_contents, strict=True):
        is_ignored_by_user = not (job.files.tracks(each.path) or each.path in new_paths)
        if each.content == head_content or is_ignored_by_user:
            continue
        if head_content is None:
            # Do not commit a new file if the source checkout has its own at that path. A merge
            # would overwrite that one, and git would not say so.
            source_file = f"{job.source_checkout.directory}/{each.path}"
            is_safe = each.previous_content is None and not os.path.lexists(source_file)
        else:
            is_safe = each.previous_content == head_content
        if commit_files and is_safe:
            to_commit.append(each)
        else:
            uncommitted.append(each)

    commit = None
    if to_commit:
        try:
            commit = await _commit(job, worktree, to_commit)
        except Failure as failure:
            job.change.warn(f"no setup commit was made: {failure.message}; {failure.hint}")
            uncommitted += to_commit
    to_ignore = [
        each.path
        for each in uncommitted
        if each.path in new_paths and has_only_our_lines(each.content)
    ]
    not_ignored = await job.ignore(to_ignore)
    for each in uncommitted:
        if (each.path not in to_ignore and each.path not in rules) or each.path in not_ignored:
            job.change.warn(f"{each.path} has setup's lines in it, and is not committed")
    return commit


async def _commit(job: SetupJob, worktree: Worktree, files: list[WrittenEnvrc]) -> str:
    change, location = job.change, job.files.location
    assert worktree.head
    paths = [each.path for each in files]
    blobs = await map_concurrently(
        lambda each: store_blob(change, location, os.fsencode(each.content), each.path), files
    )
    await _refuse_staged_work(job, worktree.head, dict(zip(paths, blobs, strict=True)))
    message = f"chore(worktree): setup {worktree.branch}\n\nLoad each environment with direnv."
    commit = await commit_blobs(
        change, location, worktree.head, dict(zip(paths, blobs, strict=True)), message
    )
    # Update the index before the branch. If we are killed in between, the next setup finds that the
    # commit still has to be made.
    with anyio.CancelScope(shield=True):
        await change.git.run_despite_locks(location, "update-index", "--add", "--", *paths)
        await change.git.run_despite_locks(
            location, "update-ref", "-m", _REFLOG_REASON, f"{LOCAL}{worktree.branch}",
            commit, worktree.head,
        )  # fmt: skip
    return commit


async def _refuse_staged_work(job: SetupJob, head: str, blobs: dict[str, str]) -> None:
    """Raise if the user has staged another version of one of these files.

    The index may hold the only copy of that version, and staging ours would replace it.
    """
    staged = await job.change.git.read(
        job.files.location, "diff-index", "--cached", "--raw", "-z", head,
        "--", *(f":(literal){path}" for path in blobs),
    )  # fmt: skip
    fields = split_nul(staged.stdout)
    for header, path in zip(fields[::2], fields[1::2], strict=True):
        if header.split()[3] != blobs.get(path):
            raise operational_failure(
                f"{path} has staged changes", "commit them, then run setup again"
            )
