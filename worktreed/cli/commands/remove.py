"""Declares `remove` and `cleanup`, which move worktrees to the trash."""

import argparse

from worktreed.api import removal
from worktreed.api.method import AnyMethod
from worktreed.base.errors import Failure, operational_failure
from worktreed.base.text import disk_size, plural, shell_word
from worktreed.cli import display
from worktreed.cli.arguments import take_many_names
from worktreed.cli.command import (
    Command,
    Group,
    Output,
    Request,
    format_failure,
    format_warnings,
    lines,
    params_by_name,
)
from worktreed.cli.pull_request_text import add_pr_option
from worktreed.lifecycle.cleanup import CleanupCandidate, CleanupResult, SparedWorktree
from worktreed.lifecycle.remove import KeptWorktree
from worktreed.worktrees.staleness import DAY_S, STALE_AFTER_S

_STOP_HELP = "first stop the processes that run there, except agents, editors and shells"


def refusals(kept: list[KeptWorktree]) -> str:
    return "".join(format_failure(Failure(each.code, each.message, each.hint)) for each in kept)


def _remove_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="*", metavar="ID", help="a worktree's id, branch or path")
    add("--id", dest="ids", metavar="ID", action="append", help="the same as ID; may be repeated")
    add("--owner", metavar="NAME", help="the owner that was given to `create`")
    add(
        "--force",
        action="store_true",
        help="override refusals; the worktree still goes to the trash",
    )
    add("--delete-branch", action="store_true", help="delete its branch too")
    add("--pr", action="store_true", help="with --delete-branch, ask gh or glab if it is merged")
    add("--stop", action="store_true", help=_STOP_HELP)


def _remove_take_unparsed(args: argparse.Namespace, words: list[str]) -> bool:
    # Once --id has named a worktree, a word such as -x is an unknown option and not a bad name.
    if args.ids and any(word.startswith("-") for word in words):
        return False
    return take_many_names(args, words)


def _remove_params(request: Request, method: AnyMethod) -> dict[str, object]:
    ids = [*(request.args.ids or []), *request.args.name]
    if not ids:
        raise operational_failure(
            "remove needs a worktree", "`worktreectl list` shows the worktrees' ids"
        )
    return {**params_by_name(request, method), "ids": ids}


def _show_removal(result: removal.RemoveResult, _request: Request) -> Output:
    notes = [f"Deleted branch {each.branch}" for each in result.removed if each.branch_deleted]
    id_argument = f" {shell_word(result.removed[0].id)}" if len(result.removed) == 1 else ""
    argument = f" {result.undo}" if result.undo else id_argument
    notes.append(f"hint: to bring it back: worktreectl undo{argument}")
    return Output(
        lines(*(f"Worktree '{each.id}' removed" for each in result.removed)),
        format_warnings(result.warnings) + lines(*notes) + refusals(result.kept),
        int(bool(result.kept)),
    )


def _cleanup_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--dry-run", action="store_true", help="only show what would be removed")
    add("--merged", action="store_true", help="remove only merged worktrees")
    add(
        "--all",
        action="store_true",
        help="look at every worktree, not only those in the usual folders",
    )
    add("--no-fetch", action="store_true", help="do not use the network")
    add_pr_option(parser)
    add("--stop", action="store_true", help=_STOP_HELP)


def _table(
    title: str, rows: list[CleanupCandidate] | list[SparedWorktree], request: Request
) -> str:
    def cells(row: CleanupCandidate | SparedWorktree) -> list[str]:
        reason = row.reason
        if isinstance(row, SparedWorktree):
            reason = f"{row.code}: {row.message.removeprefix(f'kept {row.id}: ')}"
        maker_note = "" if row.made_by_worktreed else " (not made by worktreed)"
        return [row.id, row.status, reason + maker_note]

    if not rows:
        return ""
    if not request.invocation.terminal:
        table = display.markdown_table(("ID", "Status", "Reason"), map(cells, rows))
    else:
        # The reason is never cut to fit the terminal, because it says what to do about a refusal.
        table = lines(*(f"  {name} ({status}): {why}" for name, status, why in map(cells, rows)))
    return lines(title) + table + "\n"


def _show_cleanup(result: CleanupResult, request: Request) -> Output:
    count = plural(len(result.removed), "worktree")
    if not (result.removed or result.kept):
        total = "No obsolete worktrees found"
    elif result.dry_run:
        total = f"Total: {count} would be removed (omit --dry-run to execute)"
    else:
        total = f"Total: {count} removed, {len(result.kept)} kept"
    notes = []
    if result.elsewhere:
        notes.append(f"--all would take {result.elsewhere} more, outside the usual folders")
    if result.trash_bytes:
        size = disk_size(result.trash_bytes)
        notes.append(f"The trash holds {size}; `worktreectl trash empty` frees it")
    # `status` calls a worktree stale sooner, so a person may have expected it to go.
    if request.invocation.terminal and not (result.removed or result.kept or request.args.merged):
        days = STALE_AFTER_S // DAY_S
        notes.append(
            f"Unmerged worktrees stay for {days} days; `worktreectl remove ID` takes one now"
        )
    title = "Cleanup candidates:" if result.dry_run else "Removed:"
    removed = _table(title, result.removed, request)
    can_undo = removed and not result.dry_run
    argument = f" {result.undo}" if result.undo else ""
    undo = [f"hint: to bring them back: worktreectl undo{argument}"] if can_undo else []
    return Output(
        removed + _table("Kept:", result.kept, request) + lines(total, *notes),
        format_warnings(result.warnings) + lines(*undo),
    )


COMMANDS = (
    Command(
        name="remove",
        aliases=("rm",),
        summary="move worktrees to the trash",
        group=Group.TIDY,
        position=10,
        example="remove login --delete-branch",
        arguments=_remove_arguments,
        name_options=("--id", "--owner"),
        take_unparsed=_remove_take_unparsed,
        method=removal.remove,
        params=_remove_params,
        show=_show_removal,
    ),
    Command(
        name="cleanup",
        summary="move merged, stale and orphaned worktrees to the trash",
        group=Group.TIDY,
        position=20,
        example="cleanup --dry-run",
        arguments=_cleanup_arguments,
        method=removal.cleanup,
        show=_show_cleanup,
    ),
)
