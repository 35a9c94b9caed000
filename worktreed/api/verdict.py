"""The methods about who else is in a checkout."""

import os
from dataclasses import replace
from typing import Annotated

import msgspec

from worktreed.agents import claims
from worktreed.api.method import PathParam, QueryParams, method
from worktreed.api.request_context import RequestContext
from worktreed.base.logs import log
from worktreed.rescue.lost_work import LostWork, read_lost_work
from worktreed.verdict import bare_repair
from worktreed.verdict import decision as judging
from worktreed.verdict.context import VerdictRequest
from worktreed.verdict.taskwarrior import TaskReader

Pid = Annotated[int, msgspec.Meta(gt=0, lt=1 << 31)]


def _question(context: RequestContext, path: str, env: dict[str, str] | None) -> VerdictRequest:
    # The daemon's environment says nothing about the caller's.
    own = context.caller.env if context.caller.env_is_own else {}
    return VerdictRequest(path, context.caller, own if env is None else env)


class VerdictParams(QueryParams):
    pid: Pid | None = None
    self_agent: str | None = None
    # Absolute, or from `path`.
    baseline_status: str | None = None
    baseline_stash: str | None = None
    env: dict[str, str] | None = None


class Verdict(judging.Verdict):
    # Uncommitted work that has gone from this checkout, and that snapshots still have.
    lost: LostWork | None
    # Where a snapshot or the guard has fallen short in this checkout.
    warnings: list[str]


@method("verdict")
async def verdict(context: RequestContext, params: VerdictParams) -> Verdict:
    """Whether anyone other than the caller (or `pid`) is working in a checkout."""
    repo = await context.open(params.path, fresh=params.fresh)
    status, stash = (
        os.path.join(params.path, file) if file else None
        for file in (params.baseline_status, params.baseline_stash)
    )
    question = replace(
        _question(context, params.path, params.env),
        caller=replace(context.caller, pid=params.pid or context.caller.pid),
        fresh=params.fresh,
        tasks=TaskReader() if params.fresh else context.tasks,
        self_agent=params.self_agent,
        baseline_status=status,
        baseline_stash=stash,
    )
    result = await judging.verdict(repo, question)
    log.info("verdict", path=result.repo_root, verdict=result.verdict, blind=result.blind_signals)
    lost, warnings = await read_lost_work(context.snapshots, repo)
    return Verdict(**msgspec.structs.asdict(result), lost=lost, warnings=warnings)


class ClaimParams(PathParam):
    pid: Pid | None = None


@method("claim", changes=True)
async def claim(context: RequestContext, params: ClaimParams) -> claims.Claim:
    """Mark a checkout as in use by the caller (or `pid`), and take its baseline."""
    repo = await context.open(params.path)
    made = await claims.claim(repo, context.caller, params.pid)
    context.keep(repo)
    return made


@method("release", changes=True)
async def release(context: RequestContext, params: ClaimParams) -> claims.Release:
    """Delete the claim and baseline of the caller (or `pid`)."""
    return await claims.release(await context.open(params.path), context.caller, params.pid)


class RecoverParams(PathParam):
    apply: bool = False
    env: dict[str, str] | None = None


@method("recover", changes=True)
async def recover(context: RequestContext, params: RecoverParams) -> bare_repair.BareRepair:
    """Show, or with `apply` make, the repair of a checkout that was flipped to bare."""
    repo = await context.open_for_change(params.path)
    question = _question(context, params.path, params.env)
    return await bare_repair.recover(repo, question, apply=params.apply)
