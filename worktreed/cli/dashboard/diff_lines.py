"""Asks the daemon for a worktree's diff, and turns it into the lines of the preview."""

from collections.abc import Iterator

from worktreed.api import diff
from worktreed.base.text import plural
from worktreed.cli.display import Cell
from worktreed.cli.watch_table import Line
from worktreed.client import Client
from worktreed.status.row import ListedWorktree

_MAX_LISTED_FILES = 10
# No terminal shows more of a line than this, and a minified file has far longer ones.
_MAX_LINE_CHARACTERS = 1000
_TAB_WIDTH = 4
_HUNK_STYLES = {"+": "green", "-": "red", "@": "cyan", "\\": "dim"}
# These lines of a file's header only repeat its name, or give object ids.
_OMITTED_HEADERS = ("index ", "--- ", "+++ ")


def read_diff_lines(
    client: Client, worktree: ListedWorktree, env: dict[str, str], is_turn_diff: bool
) -> list[Line]:
    """Return a summary, the changed files and the patch. This function blocks."""
    params = diff.DiffParams(
        path=worktree.repo,
        id=worktree.path,
        # Without a target there is no merge base, and only the uncommitted work can be shown.
        uncommitted=worktree.base is None and not is_turn_diff,
        turn="latest" if is_turn_diff else None,
        caller_env=env,
    )
    result = client.call(diff.diff, params)
    against = f"against {result.ref}" if result.ref else "since the last commit"
    if result.turn:
        against = f"in turn {result.turn}"
    warnings: list[Line] = [[(f"warning: {each}", "yellow")] for each in result.warnings]
    if not result.files:
        return [[(f"No changes {against}", "dim")], *warnings]
    summary = f"{plural(len(result.files), 'file')} changed {against}"
    lines: list[Line] = [[(summary, "bold"), *_counts(result.added, result.deleted)], *warnings]
    for file in result.files[:_MAX_LISTED_FILES]:
        name = f"{file.old_path} → {file.path}" if file.old_path else file.path
        counts = [(" binary", "dim")] if file.binary else _counts(file.added, file.deleted)
        lines.append([(f"  {name}", ""), *counts])
    if len(result.files) > _MAX_LISTED_FILES:
        lines.append([(f"  and {len(result.files) - _MAX_LISTED_FILES} more", "dim")])
    lines += _patch_lines(result.text)
    if result.truncated:
        lines.append([("The preview ends here; `worktreectl diff` shows the rest", "yellow")])
    return lines


def _counts(added: int, deleted: int) -> list[Cell]:
    counts = (("+", added, "green"), ("-", deleted, "red"))
    return [(f" {sign}{count}", style) for sign, count, style in counts if count]


def _patch_lines(patch: str) -> Iterator[Line]:
    is_in_header = True
    # `splitlines` would also split at characters that are part of a file's line.
    for line in patch.removesuffix("\n").split("\n"):
        line = line[:_MAX_LINE_CHARACTERS].removesuffix("\r")
        if line.startswith("diff --git "):
            is_in_header = True
            yield []
            yield [(line, "bold")]
        elif line.startswith("@@") or not is_in_header:
            is_in_header = False
            yield [(line[:1] + line[1:].expandtabs(_TAB_WIDTH), _HUNK_STYLES.get(line[:1], ""))]
        elif not line.startswith(_OMITTED_HEADERS):
            yield [(line, "dim")]
