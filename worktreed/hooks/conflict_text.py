"""Words the notices that tell an agent's model of conflicts.

A task, a commit's subject and the name of a file, a branch or a worktree may all have been written
by someone else. Such text appears only through `quoted`, so that it cannot pass for our own words.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from worktreed.agents.quoting import ONLY_DATA, quoted
from worktreed.base.text import abbreviated_list, plural
from worktreed.git.file_conflicts import MAX_DESCRIBED, FileConflict
from worktreed.rescue.snapshots import describe_for_warning
from worktreed.status.edit_conflicts import TARGET, Finding

_MAX_PARTIES = 3
_MAX_RANGES = 4
_MAX_NAME, _MAX_TEXT, _MAX_PATH, _MAX_CAUSE = 40, 60, 100, 200
# Only an id of this form is put into a command, where it stands without quotes.
_PLAIN_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,39}")


class Author(NamedTuple):
    """The session that works in the other worktree."""

    agent: str
    task: str | None


def describe_conflicts(
    findings: Mapping[str, Finding], authors: Mapping[str, Author], root: str | None
) -> str:
    """Return one notice of bounded length. `root` names the checkout, if it needs naming."""
    parties = sorted(findings, key=lambda party: (party != TARGET, party))
    where = f" in {quoted(root, _MAX_PATH, keeps_end=True)}" if root else ""
    lines = [f"worktreed: your edit{where} will cause a merge conflict. Nothing was blocked."]
    for party in parties[:_MAX_PARTIES]:
        finding = findings[party]
        lines.append(f"- With {_party(finding, authors.get(party))}: {_files(finding)}.")
    if (rest := len(parties) - _MAX_PARTIES) > 0:
        lines.append(f"- With {plural(rest, 'more worktree')}, which `worktreectl overlap` lists.")
    if TARGET in findings:
        lines.append(
            "`git show COMMIT` shows the other side. To resolve it now, commit your work and run "
            f"`worktreectl sync`{' there' if root else ''}, which names the git command for that."
        )
    if worktree := next(filter(None, (findings[party].worktree for party in parties)), None):
        command = f"diff {worktree.id}" if _PLAIN_ID.fullmatch(worktree.id) else "overlap"
        lines.append(
            f"See `worktreectl {command}`. Keep clear of those changes if your task allows, or "
            "else go on and tell the user. Do not edit the other worktree."
        )
    return "\n".join([*lines, ONLY_DATA])


def _party(finding: Finding, author: Author | None = None) -> str:
    if not finding.worktree:
        return f"the base branch {quoted(finding.target, _MAX_NAME)}"
    name = f"worktree {quoted(finding.worktree.id, _MAX_NAME)}"
    if not (author and author.agent):
        return name
    task = f", task {quoted(author.task, _MAX_TEXT)}" if author.task else ""
    return f"{name} ({author.agent}{task})"


def _files(finding: Finding) -> str:
    shown = []
    for conflict in finding.conflicts[:MAX_DESCRIBED]:
        text = f"{quoted(conflict.path, _MAX_PATH, keeps_end=True)} {_place(conflict)}"
        if commit := (finding.commits or {}).get(conflict.path):
            text += f", commit {commit[0][:10]} {quoted(commit[1], _MAX_TEXT)}"
        shown.append(text)
    if (rest := len(finding.conflicts) - len(shown)) > 0:
        shown.append(f"and {plural(rest, 'more file')}")
    return "; ".join(shown)


def _place(conflict: FileConflict) -> str:
    if not conflict.lines:
        return f"as a whole ({conflict.kind})"
    ranges = [f"{first}-{last}" if first < last else str(first) for first, last in conflict.lines]
    noun = "line" if len(ranges) == 1 and ranges[0].isdecimal() else "lines"
    return f"{noun} {abbreviated_list(ranges, _MAX_RANGES)}"


def describe_failures(failures: Sequence[Finding]) -> str:
    """Say which checks failed, and why the first one did. git's error may quote any file."""
    parties = [_party(each) for each in failures if each.worktree or each.target]
    against = f" with {abbreviated_list(parties, _MAX_PARTIES)}" if parties else ""
    error = next(each.error for each in failures if each.error)
    cause = quoted(describe_for_warning(error), _MAX_CAUSE)
    return (
        f"an edit could not be checked for conflicts{against}, and later ones may not be: {cause}"
    )
