"""What has changed since the caller's baseline: files, HEAD, branch, stash and shared settings."""

from collections import Counter
from collections.abc import Sequence

from worktreed.agents.claim_digests import config_digests, content_digest
from worktreed.agents.claim_files import BaselineDetails
from worktreed.base.tasks import read_in_thread
from worktreed.base.wire import Model
from worktreed.git.history import ReflogEntry
from worktreed.git.stash import stash_line
from worktreed.git.status import Status, StatusEntry
from worktreed.git.status_text import line_of, with_folders
from worktreed.tracking.dirty_files import DirtyFiles, dirty_files
from worktreed.verdict.baselines import StatusBaseline
from worktreed.verdict.context import Finding, VerdictContext


class ChangedValue(Model):
    was: str
    now: str


class Drift(Finding):
    # Null without a baseline. `files` covers HEAD and the branch too, as status does.
    files: bool | None = None
    stash: bool | None = None
    status_lines: list[str] = []
    paths: list[str] = []
    head: ChangedValue | None = None
    branch: ChangedValue | None = None
    stash_lines: list[str] = []
    # Another worktree's `git stash pop` takes this one's entry.
    stash_gone: list[str] = []
    settings: list[str] = []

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
    # Two entries often have the same message, so their commits count too where we have them.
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
    # Not the upstream's lines, which any fetch changes.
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
    """The usual case, which needs no file read."""
    if not before.entries.issuperset(status.entries):
        return False
    known = before.details.files if before.details else {}
    return all(path in known and known[path][0] == stamp for path, stamp in dirty.stamps.items())


def _compare_files(
    drift: Drift, context: VerdictContext, before: StatusBaseline, status: Status, dirty: DirtyFiles
) -> None:
    def edited(path: str) -> bool:
        known = before.details and before.details.files.get(path)
        if not known or (stamp := dirty.stamps.get(path, known[0])) == known[0]:
            return False
        if known[1] is None or stamp[0] != known[0][0]:
            return stamp[:2] != known[0][:2]
        return content_digest(f"{context.root}/{path}", stamp) != known[1]

    tracked = (entry for entry in status.entries if entry.is_tracked)
    entries = [entry for entry in tracked if entry not in before.entries or edited(entry.path)]
    drift.paths = [entry.path for entry in entries]
    new_lines = set(status.entries) - before.entries
    nested = {worktree.path + "/" for worktree in context.worktrees}
    for path in dirty.untracked:
        if (
            not before.had_untracked(path) or edited(path)
        ) and f"{context.root}/{path}" not in nested:
            drift.paths.append(path)
            shown = map(StatusEntry.untracked, with_folders(path))
            entries.append(next(filter(new_lines.__contains__, shown), StatusEntry.untracked(path)))
    drift.status_lines = list(map(line_of, dict.fromkeys(entries)))
