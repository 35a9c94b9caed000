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


def _question(session: RequestContext, path: str, env: dict[str, str] | None) -> VerdictRequest:
    # Over the socket, the caller's environment is the daemon's, which says nothing about it.
    own = session.caller.env if session.caller.command_line else {}
    return VerdictRequest(path, session.caller, own if env is None else env)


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
async def verdict(session: RequestContext, params: VerdictParams) -> Verdict:
    """Whether anyone other than the caller (or `pid`) is working in a checkout."""
    repo = await session.open(params.path, fresh=params.fresh)
    status, stash = (
        os.path.join(params.path, file) if file else None
        for file in (params.baseline_status, params.baseline_stash)
    )
    question = replace(
        _question(session, params.path, params.env),
        caller=replace(session.caller, pid=params.pid or session.caller.pid),
        fresh=params.fresh,
        tasks=TaskReader() if params.fresh else session.tasks,
        self_agent=params.self_agent,
        baseline_status=status,
        baseline_stash=stash,
    )
    result = await judging.verdict(repo, question)
    log.info("verdict", path=result.repo_root, verdict=result.verdict, blind=result.blind_signals)
    lost, warnings = await read_lost_work(session.snapshots, repo)
    return Verdict(**msgspec.structs.asdict(result), lost=lost, warnings=warnings)


class ClaimParams(PathParam):
    pid: Pid | None = None


@method("claim", changes=True)
async def claim(session: RequestContext, params: ClaimParams) -> claims.Claim:
    """Mark a checkout as in use by the caller (or `pid`), and take its baseline."""
    repo = await session.open(params.path)
    made = await claims.claim(repo, session.caller, params.pid)
    session.keep(repo)
    return made


@method("release", changes=True)
async def release(session: RequestContext, params: ClaimParams) -> claims.Release:
    """Delete the claim and baseline of the caller (or `pid`)."""
    return await claims.release(await session.open(params.path), session.caller, params.pid)


class RecoverParams(PathParam):
    apply: bool = False
    env: dict[str, str] | None = None


@method("recover", changes=True)
async def recover(session: RequestContext, params: RecoverParams) -> bare_repair.BareRepair:
    """Show, or with `apply` make, the repair of a checkout that was flipped to bare."""
    repo = await session.open_for_change(params.path)
    question = _question(session, params.path, params.env)
    return await bare_repair.recover(repo, question, apply=params.apply)
