"""Declares `land`, which tests a worktree's work and puts it on the worktree's target."""

import argparse

from worktreed.api import land
from worktreed.api.method import AnyMethod
from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.text import abbreviated_list, plural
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
from worktreed.landing.land_request import LandedWorktree
from worktreed.lifecycle.remove import KeptWorktree


def _arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", nargs="*", metavar="ID", help="a worktree's id, branch or path (default: this one)")
    add("--into", metavar="BRANCH", help="land on this branch, and not on the worktree's target")
    how = parser.add_mutually_exclusive_group().add_argument
    how("--squash", action="store_true", help="land the work as one commit")
    how("--merge", action="store_true", help="land the work through a merge commit")
    add("-m", "--message", metavar="MESSAGE", help="the message of the squash or merge commit")
    add("--no-check", action="store_true", help="do not run the check; not for agents")
    add("--no-fetch", action="store_true", help="do not fetch the target first")
    add("--keep", action="store_true", help="keep the worktree, on the landed commit")
    add("--push", action="store_true", help="push the target, never by force")
    add("--dry-run", action="store_true", help="only show what would land, and what would conflict")


def _params(request: Request, method: AnyMethod) -> dict[str, object]:
    args = request.args
    if args.message is not None and not (args.squash or args.merge):
        cause = "-m needs --squash or --merge, since a rebase keeps each commit's message"
        raise operational_failure(cause, "add one of them, or leave out -m")
    return {**params_by_name(request, method), "ids": request.args.name}


def _describe(landed: LandedWorktree, *, dry_run: bool) -> list[str]:
    what = f"{landed.id} on {landed.into}: {plural(landed.commits, 'commit')}"
    if dry_run:
        conflicts = (
            f"  {each.id} would then conflict, in {abbreviated_list(each.files)}"
            for each in landed.would_conflict or ()
        )
        return [f"Would land {what}", *conflicts]
    facts = [
        f"{landed.before[:7]}..{landed.after[:7]}",
        "check passed" if landed.checked else "no check ran",
        *(["pushed"] if landed.pushed else []),
    ]
    why = f": {landed.stays_because}" if landed.stays_because else ""
    fate = "is in the trash" if landed.removed else f"stays{why}"
    return [f"Landed {what} ({', '.join(facts)})", f"  the worktree {fate}"]


def _refusal(kept: KeptWorktree) -> str:
    """The message of a failed check or push ends with lines of that program's output."""
    has_output = kept.code in (Code.CHECK_FAILED, Code.SETUP_FAILED, Code.PUSH_REJECTED)
    message, *quoted = kept.message.split("\n") if has_output else [kept.message]
    return format_failure(Failure(kept.code, message, kept.hint, quoted))


def _show(result: land.LandResult, request: Request) -> Output:
    told = (line for each in result.landed for line in _describe(each, dry_run=result.dry_run))
    hint = [f"hint: to take it back: worktreectl undo {result.undo}"] if result.undo else []
    if not (result.dry_run or request.args.no_check or result.landed[0].checked):
        hint.insert(0, "hint: to test each landing first: git config worktreed.check COMMAND")
    return Output(
        lines(*told),
        format_warnings(result.warnings) + lines(*hint) + "".join(map(_refusal, result.kept)),
        int(bool(result.kept)),
    )


COMMANDS = (
    Command(
        name="land",
        summary="test a worktree's work, put it on its target, and tidy up",
        group=Group.TIDY,
        position=5,
        example="land login",
        arguments=_arguments,
        name_options=("--into", "--message", "-m"),
        take_unparsed=take_many_names,
        method=land.land,
        params=_params,
        show=_show,
    ),
)
