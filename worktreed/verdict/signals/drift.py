"""This signal reports drift, which is whatever has changed since the caller's baseline.

The baseline is the state of the checkout that the caller's claim recorded. The signal compares the
files, HEAD, the branch, the stash and the git settings that all worktrees share.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from worktreed.agents.claim_digests import config_digests, content_digest
from worktreed.agents.claim_files import BaselineDetails
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model, about
from worktreed.git.history import ReflogEntry
from worktreed.git.stash import stash_line
from worktreed.git.status import Status, StatusEntry
from worktreed.git.status_text import line_of, path_and_folders
from worktreed.tracking.dirty_files import DirtyFiles, dirty_files
from worktreed.verdict.baselines import StatusBaseline
from worktreed.verdict.context import SignalResult, VerdictContext


class ChangedValue(Model):
    """A value that differs from the baseline."""

    was: Annotated[str, about("The value in the baseline.")]
    now: Annotated[str, about("The current value.")]


class Drift(SignalResult):
    """What has changed since the caller's baseline. The caller's own changes count too."""

    files: Annotated[
        bool | None,
        about(
            "Whether a file, HEAD or the branch has changed. It is null if no status baseline "
            "could be compared."
        ),
    ] = None
    stash: Annotated[
        bool | None,
        about(
            "Whether a stash entry was added or dropped. It is null if no stash baseline could be "
            "compared."
        ),
    ] = None
    status_lines: Annotated[
        list[str],
        about(
            "The changes to files, HEAD and the branch, as lines of `git status --porcelain=v2 "
            "--branch`."
        ),
    ] = []
    paths: Annotated[
        list[str], about("The files with new uncommitted changes, relative to the checkout's root.")
    ] = []
    head: Annotated[
        ChangedValue | None,
        about(
            "The old and new commit id of HEAD, or null if no move was found. HEAD is `(initial)` "
            "before the first commit."
        ),
    ] = None
    branch: Annotated[
        ChangedValue | None,
        about(
            "The old and new branch, or null if no change was found. A detached HEAD is shown as "
            "`(detached)`."
        ),
    ] = None
    stash_lines: Annotated[
        list[str], about("The new stash entries, as lines of `git stash list`.")
    ] = []
    stash_gone: Annotated[
        list[str],
        about(
            "The message of each stash entry that has gone, after its commit id if that is known. "
            "Worktrees share one stash, so `git stash pop` in another worktree can take this "
            "one's entry."
        ),
    ] = []
    settings: Annotated[
        list[str],
        about("The names of the shared git settings that were added, changed or removed."),
    ] = []

    @property
    def found(self) -> bool:
        return bool(self.files or self.stash or self.settings)


async def read(context: VerdictContext) -> Drift:
    before = await context.baselines()
    problems = list(before.problems)
    drift, repo, checkout = Drift(), context.repo, context.checkout
    details = before.status.details if before.status else None
    if before.stash is not None:
        _compare_stash(drift, before.stash, details, await context.repo.stash())
    if details:
        settings = config_digests(context.config)
        drift.settings = sorted({key for key, _ in settings.items() ^ details.config.items()})
    if before.status and checkout:
        status = await repo.status(checkout)
        dirty = await dirty_files(repo, checkout, status)
        if not _is_untouched(before.status, status, dirty):
            await read_in_thread(_compare_files, drift, context, before.status, status, dirty)
        _compare_head(drift, before.status, status)
    elif before.status:
        problems.append("git sees no working tree here")
    drift.blind = "; ".join(problems) or None
    return drift


def _compare_stash(
    drift: Drift, messages: list[str], details: BaselineDetails | None, stash: Sequence[ReflogEntry]
) -> None:
    # Two entries often have the same message, so commit ids are compared too if they were recorded.
    commits = details.stash if details and len(details.stash) == len(messages) else None
    unmatched = Counter(zip(messages, commits or [""] * len(messages), strict=True))
    new = []
    for position, entry in reversed(list(enumerate(stash))):
        if unmatched[key := (entry.reason.strip(), entry.commit if commits else "")]:
            unmatched[key] -= 1
        else:
            new.append(stash_line(position, entry))
    drift.stash_lines = new[::-1]
    drift.stash_gone = [f"{commit} {text}".lstrip() for text, commit in unmatched.elements()]
    drift.stash = bool(drift.stash_lines or drift.stash_gone)


def _compare_head(drift: Drift, before: StatusBaseline, status: Status) -> None:
    # The headers about the upstream are not compared, because any fetch can change them.
    oid, head, lines = status.head or "(initial)", status.branch or "(detached)", []
    if (was := before.headers.get("branch.oid", oid)) != oid:
        drift.head = ChangedValue(was, oid)
        lines.append(f"# branch.oid {oid}")
    if (was := before.headers.get("branch.head", head)) != head:
        drift.branch = ChangedValue(was, head)
        lines.append(f"# branch.head {head}")
    drift.status_lines = lines + drift.status_lines
    drift.files = bool(drift.status_lines)


def _is_untouched(before: StatusBaseline, status: Status, dirty: DirtyFiles) -> bool:
    """Return whether the status and the files' sizes and times show no change.

    That is the usual case, and no file then has to be read.
    """
    if not before.entries.issuperset(status.entries):
        return False
    known = before.details.files if before.details else {}
    return all(path in known and known[path][0] == stamp for path, stamp in dirty.stamps.items())


def _compare_files(
    drift: Drift, context: VerdictContext, before: StatusBaseline, status: Status, dirty: DirtyFiles
) -> None:
    def was_edited(path: str) -> bool:
        """Return whether a file that was already dirty in the baseline has changed again."""
        recorded = before.details and before.details.files.get(path)
        if not recorded:
            return False
        # A stamp is the file's size, mtime and ctime.
        old_stamp, old_digest = recorded
        if (stamp := dirty.stamps.get(path, old_stamp)) == old_stamp:
            return False
        if old_digest is None or stamp[0] != old_stamp[0]:
            return stamp[:2] != old_stamp[:2]
        return content_digest(f"{context.root}/{path}", stamp) != old_digest

    tracked = (entry for entry in status.entries if entry.is_tracked)
    entries = [entry for entry in tracked if entry not in before.entries or was_edited(entry.path)]
    drift.paths = [entry.path for entry in entries]
    new_entries = set(status.entries) - before.entries
    worktree_folders = {worktree.path + "/" for worktree in context.worktrees}
    for path in dirty.untracked:
        if (
            not before.had_untracked(path) or was_edited(path)
        ) and f"{context.root}/{path}" not in worktree_folders:
            drift.paths.append(path)
            shown = map(StatusEntry.untracked, path_and_folders(path))
            entries.append(
                next(filter(new_entries.__contains__, shown), StatusEntry.untracked(path))
            )
    drift.status_lines = list(map(line_of, dict.fromkeys(entries)))
