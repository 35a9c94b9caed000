"""Leaves the `.envrc` files that setup wrote committed, or ignored, or else says that they are not.

One is committed only if it is exactly HEAD's version plus our lines, so the commit holds nothing
of the user's: no secret, and no half-done edit.
"""

import os

import anyio

from worktreed.base.errors import Failure, operational
from worktreed.base.tasks import map_concurrently
from worktreed.git.index import ignoring_rules
from worktreed.git.refs import LOCAL
from worktreed.git.runner import records
from worktreed.git.worktrees import Worktree
from worktreed.lifecycle.private_exclude import PRIVATE_RULES
from worktreed.lifecycle.shared_exclude import pattern_for
from worktreed.provision.commits import commit_blobs, store_blob
from worktreed.provision.envrc import Written, is_all_ours, with_our_lines
from worktreed.provision.job import Job
from worktreed.store.state import WorktreeRecord

# Not git's own wording, which `list` would take for work done in the worktree.
_REFLOG_REASON = "worktreed: set up"
_OUR_RULE_FILES = ("info/exclude", PRIVATE_RULES)


async def commit_setup(
    job: Job, worktree: Worktree, record: WorktreeRecord | None, written: list[Written]
) -> str | None:
    """Returns the commit, if it made one."""
    on_our_branch = record and worktree.branch == record.branch and not worktree.operation
    policy = record.setup.commits if record and record.setup and on_our_branch else "nothing"
    untracked = [each.path for each in written if not job.tree.tracks(each.path)]
    rules = await ignoring_rules(job.change.git, job.tree.location, untracked)
    # The line that another worktree's setup added is no wish of the user's.
    new = [
        path
        for path in untracked
        if path not in rules
        or (rules[path].file.endswith(_OUR_RULE_FILES) and rules[path].pattern == pattern_for(path))
    ]

    async def in_head(each: Written) -> str | None:
        if not (worktree.head and job.tree.tracks(each.path)):
            return None
        command = "cat-file", "--filters", f"{worktree.head}:{each.path}"
        read = await job.change.git.read(job.tree.location, *command, ok=(0, 128))
        return None if read.status else os.fsdecode(read.stdout)

    due: list[Written] = []
    left: list[Written] = []
    for each, before in zip(written, await map_concurrently(in_head, written), strict=True):
        if each.content == before or not (job.tree.tracks(each.path) or each.path in new):
            continue
        if before is None:
            # Merged, it would overwrite the main checkout's own, and git would not say so.
            wanted = policy == "all" and not os.path.lexists(f"{job.origin.directory}/{each.path}")
        else:
            wanted = policy != "nothing"
        only_ours = each.content == with_our_lines(before or each.start, each.kinds)
        (due if wanted and only_ours else left).append(each)

    commit = None
    if due:
        try:
            commit = await _commit(job, worktree, due)
        except Failure as failure:
            job.change.warn(f"no setup commit was made: {failure.message}; {failure.hint}")
            left += due
    ours = [each.path for each in left if each.path in new and is_all_ours(each.content)]
    exposed = await job.hide(ours)
    for each in left:
        if (each.path not in ours and each.path not in rules) or each.path in exposed:
            job.change.warn(f"{each.path} has setup's lines in it, and is not committed")
    return commit


async def _commit(job: Job, worktree: Worktree, files: list[Written]) -> str:
    change, location = job.change, job.tree.location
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
    # The index first: if we are killed in between, the next setup finds the commit still due.
    with anyio.CancelScope(shield=True):
        await change.git.run_despite_locks(location, "update-index", "--add", "--", *paths)
        await change.git.run_despite_locks(
            location, "update-ref", "-m", _REFLOG_REASON, f"{LOCAL}{worktree.branch}",
            commit, worktree.head,
        )  # fmt: skip
    return commit


async def _refuse_staged_work(job: Job, head: str, blobs: dict[str, str]) -> None:
    """The index may hold the only copy of a version, which staging ours would replace."""
    staged = await job.change.git.read(
        job.tree.location, "diff-index", "--cached", "--raw", "-z", head,
        "--", *(f":(literal){path}" for path in blobs),
    )  # fmt: skip
    fields = records(staged.stdout)
    for about, path in zip(fields[::2], fields[1::2], strict=True):
        if about.split()[3] != blobs.get(path):
            raise operational(f"{path} has staged changes", "commit them, then run setup again")
