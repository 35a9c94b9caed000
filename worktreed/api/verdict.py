"""Declares the methods about who else is working in a checkout, and the repair of a bare flip.

A verdict says whether anyone else is working there. A claim is a process's statement that it is.
The claim records a baseline, which is the status and stash with which later verdicts compare. A
bare flip is the fault in which `core.bare` becomes true in a repository that has a checkout.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

import msgspec

from worktreed.agents import claims
from worktreed.agents.sandbox_limits import require_writable
from worktreed.api.method import PathParam, QueryParams, method
from worktreed.api.request_context import RequestContext
from worktreed.base.logs import log_soon
from worktreed.base.wire import about
from worktreed.rescue.lost_work import LostWork, read_lost_work
from worktreed.verdict import bare_repair
from worktreed.verdict import decision as judging
from worktreed.verdict.context import VerdictRequest
from worktreed.verdict.taskwarrior import TaskReader

Pid = Annotated[int, msgspec.Meta(gt=0, lt=1 << 31)]


def _variables_to_check(context: RequestContext, env: dict[str, str] | None) -> Mapping[str, str]:
    # If the caller sent no environment, check no variables. The daemon's own environment says
    # nothing about the caller's.
    caller_env = context.caller.env if context.caller.env_is_own else {}
    return caller_env if env is None else env


class VerdictParams(QueryParams):
    """The params of `verdict`."""

    pid: Annotated[
        Pid | None,
        about(
            "The process on whose behalf to ask, so that it and its agent do not count as someone "
            "else. If null, it is the process at the other end of the socket."
        ),
    ] = None
    self_agent: Annotated[
        str | None,
        about(
            "The agent name whose taskwarrior claims are the caller's own. If null, the name is "
            "derived from Claude Code's session id in the caller's variables, if they have one."
        ),
    ] = None
    baseline_status: Annotated[
        str | None,
        about(
            "A file with an earlier `git status` to compare with, such as `claim` writes. It is "
            "absolute, or relative to `path`. If this and `baselineStash` are both null, the "
            "caller's claim provides the baseline."
        ),
    ] = None
    baseline_stash: Annotated[
        str | None,
        about(
            "A file with an earlier stash list to compare with, such as `claim` writes. It is "
            "absolute, or relative to `path`. If this and `baselineStatus` are both null, the "
            "caller's claim provides the baseline."
        ),
    ] = None
    env: Annotated[
        dict[str, str] | None,
        about(
            "The variables to check for a leaked `GIT_DIR` or the like, which would point git at "
            "another checkout. They also provide the session id for `selfAgent`. Nothing runs with "
            "them. If null, those of `callerEnv` are used, if it was given."
        ),
    ] = None


class Verdict(judging.Verdict):
    """Whether anyone else is working in a checkout, and whether work has been lost."""

    lost: Annotated[
        LostWork | None,
        about(
            "Uncommitted work that has disappeared from this checkout, and that snapshots still "
            "hold. It is null if there is none, or if snapshots are turned off or cannot be read."
        ),
    ]
    warnings: Annotated[
        list[str],
        about(
            "Recent cases in which a snapshot or the guard could not fully protect this checkout, "
            "for a person to read."
        ),
    ]


@method("verdict")
async def verdict(context: RequestContext, params: VerdictParams) -> Verdict:
    """Report whether anyone other than the caller (or `pid`) is working in a checkout."""
    repo = await context.open(params.path, fresh=params.fresh)
    status, stash = (
        os.path.join(params.path, file) if file else None
        for file in (params.baseline_status, params.baseline_stash)
    )
    request = VerdictRequest(
        path=params.path,
        caller=replace(context.caller, pid=params.pid) if params.pid else context.caller,
        variables=_variables_to_check(context, params.env),
        fresh=params.fresh,
        tasks=TaskReader() if params.fresh else context.shared.tasks,
        self_agent=params.self_agent,
        baseline_status=status,
        baseline_stash=stash,
    )
    result = await judging.verdict(repo, request)
    log_soon("verdict", path=result.repo_root, verdict=result.verdict, blind=result.blind_signals)
    lost, warnings = await read_lost_work(context.shared.snapshots, repo)
    return Verdict(**msgspec.structs.asdict(result), lost=lost, warnings=warnings)


class ClaimParams(PathParam):
    """The params of `claim` and `release`."""

    pid: Annotated[
        Pid | None,
        about(
            "The process that holds the claim. If null, it is the agent under which the caller "
            "runs or, without one, the process at the other end of the socket."
        ),
    ] = None


@method("claim", changes=True)
async def claim(context: RequestContext, params: ClaimParams) -> claims.Claim:
    """Mark a checkout as in use by the caller (or `pid`), and take its baseline."""
    repo = await context.open(params.path)
    await require_writable(context.caller, repo.here.git_dir)
    new_claim = await claims.claim(repo, context.caller, params.pid)
    context.schedule_snapshots(repo)
    return new_claim


@method("release", changes=True)
async def release(context: RequestContext, params: ClaimParams) -> claims.Release:
    """Delete the claim and baseline of the caller (or `pid`)."""
    repo = await context.open(params.path)
    await require_writable(context.caller, repo.here.git_dir)
    return await claims.release(repo, context.caller, params.pid)


class RecoverParams(PathParam):
    """The params of `recover`."""

    apply: Annotated[
        bool, about("If true, the repair is made. Otherwise it is only described.")
    ] = False
    env: Annotated[
        dict[str, str] | None,
        about(
            "The variables to check for a leaked `GIT_DIR` or the like, which would point git at "
            "another checkout. Nothing runs with them. If null, those of `callerEnv` are used, if "
            "it was given."
        ),
    ] = None


@method("recover", changes=True)
async def recover(context: RequestContext, params: RecoverParams) -> bare_repair.BareRepair:
    """Show how to repair a checkout that was wrongly marked bare or, with `apply`, repair it."""
    repo = await context.open_for_change(params.path)
    request = VerdictRequest(params.path, context.caller, _variables_to_check(context, params.env))
    return await bare_repair.recover(repo, request, apply=params.apply)
