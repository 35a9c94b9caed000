"""Declares `sync`, which brings worktrees up to date with their targets."""

import argparse

from worktreed.api import sync
from worktreed.api.method import AnyMethod
from worktreed.base.errors import Failure
from worktreed.base.text import plural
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
from worktreed.landing.sync import SkippedWorktree, SyncedWorktree, SyncResult


def _arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="*", metavar="ID", help="a worktree's id, branch or path; default: this one")
    add("--all", action="store_true", help="sync every worktree; a skip is then no failure")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--merge", action="store_true", help="merge the target in, and rewrite nothing")
    either("--rewrite", action="store_true", help="rebase even commits that are already pushed")
    add("--no-fetch", action="store_true", help="do not use the network")
    add("--dry-run", action="store_true", help="only show what would be synced or skipped")


def _params(request: Request, method: AnyMethod) -> dict[str, object]:
    return {**params_by_name(request, method), "ids": request.args.name}


def _describe(synced: SyncedWorktree, dry_run: bool) -> str:
    id, target = synced.id, synced.target
    if synced.how == "merge":
        return f"{'Would merge' if dry_run else 'Merged'} {target} into {id}"
    if synced.how == "fast-forward":
        return f"{'Would fast-forward' if dry_run else 'Fast-forwarded'} {id} to {target}"
    if not synced.commits:
        return f"{'Would move' if dry_run else 'Moved'} {id} to {target}, which has all its work"
    commits = plural(synced.commits, "commit")
    return f"{'Would rebase' if dry_run else 'Rebased'} {id} onto {target} ({commits})"


def _refusal(skipped: SkippedWorktree) -> str:
    cause, *quoted = skipped.reason.split("\n")
    failure = Failure(skipped.code, f"skipped {skipped.id}: {cause}", skipped.hint, quoted)
    return format_failure(failure)


def _show(result: SyncResult, request: Request) -> Output:
    report = [_describe(each, result.dry_run) for each in result.synced]
    notes = format_warnings(result.warnings)
    if request.args.all:
        for each in result.skipped:
            verb = "Would skip" if result.dry_run else "Skipped"
            report += [f"{verb} {each.id}: {each.reason.splitlines()[0]}", f"  hint: {each.hint}"]
    else:
        notes += "".join(map(_refusal, result.skipped))
    if result.up_to_date:
        report.append(f"Already up to date: {', '.join(result.up_to_date)}")
    if result.undo:
        notes += lines(f"hint: to take it back: worktreectl undo {result.undo}")
    return Output(lines(*report), notes, int(bool(result.skipped) and not request.args.all))


COMMANDS = (
    Command(
        name="sync",
        summary="rebase idle worktrees onto their targets",
        group=Group.TIDY,
        position=2,
        example="sync --all",
        arguments=_arguments,
        take_unparsed=take_many_names,
        method=sync.sync,
        params=_params,
        show=_show,
    ),
)
