"""Declares `precheck`. It has a module of its own, so that it loads no other feature."""

from worktreed.api.method import QueryParams, method
from worktreed.api.request_context import RequestContext
from worktreed.base.errors import Code, Failure, operational_failure
from worktreed.base.logs import log_soon
from worktreed.status.precheck import Precheck, classify

_PHASE = "worktree-precheck"


@method("precheck")
async def precheck(context: RequestContext, params: QueryParams) -> Precheck:
    """Report whether a worktree is dirty, and whether it has diverged from its upstream."""
    log_soon("phase.start", phase=_PHASE, path=params.path)
    outcome = "error"
    try:
        result = classify(await context.status(params.path, fresh=params.fresh))
        outcome = result.state
    except Failure as failure:
        raise as_precheck_failure(failure) from None
    finally:
        log_soon("phase.end", phase=_PHASE, path=params.path, outcome=outcome)
    return result


def as_precheck_failure(failure: Failure) -> Failure:
    """Turn NOT_A_REPO into OPERATIONAL_ERROR, the only failure that precheck's callers know."""
    return (
        operational_failure(failure.message, failure.hint)
        if failure.code is Code.NOT_A_REPO
        else failure
    )
