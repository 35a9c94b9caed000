"""The signal that reports other agents whose working directory is in this checkout."""

from typing import Annotated

from worktreed.agents.caller_identity import CallerIdentity
from worktreed.agents.presence import Agent, WorktreePresence
from worktreed.base.text import abbreviated_list
from worktreed.base.wire import about
from worktreed.verdict.context import SignalResult, VerdictContext


class Processes(SignalResult):
    """The agents that are running in the checkout, apart from the caller's own."""

    others: Annotated[list[Agent], about("The other agents, one for each process tree.")] = []
    ancestors: Annotated[list[int], about("The pids of the caller and its ancestors.")] = []


async def read(context: VerdictContext) -> Processes:
    present, caller = await context.presence()
    return Processes(
        others=present.other_agents(caller),
        ancestors=list(caller.ancestors),
        blind=_why_blind(present, caller),
    )


def _why_blind(present: WorktreePresence, identity: CallerIdentity) -> str | None:
    if identity.caller.sandboxed:
        return "this runs in a sandbox, which hides the machine's other processes"
    if not identity.caller.pid:
        return "the daemon runs in another pid namespace, and cannot see the caller's processes"
    unlocated = sorted(
        f"{each.name} (pid {each.pid})" for each in present.unlocated_agents(identity)
    )
    return f"the directory of {abbreviated_list(unlocated)} may not be read" if unlocated else None
