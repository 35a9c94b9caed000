"""Finds out who is working in the worktrees that `land`, `sync`, `undo` or `rewind` changes."""

from collections.abc import Sequence
from dataclasses import dataclass

from worktreed.agents.caller_identity import CallerIdentity, identify_caller
from worktreed.agents.live_sessions import read_live_sessions
from worktreed.agents.person import agent_variable_in
from worktreed.agents.presence import Agent, Presence, read_presence
from worktreed.agents.process_scan import ProcessScan
from worktreed.agents.recognition import agent_kinds
from worktreed.base.tasks import read_in_thread
from worktreed.git.config import Config
from worktreed.git.worktrees import Worktree, admin_directories
from worktreed.lifecycle.change_context import ChangeContext


@dataclass(frozen=True, slots=True)
class Company:
    """Who was in some worktrees at one moment, as seen by the caller."""

    _presence: Presence
    _identity: CallerIdentity

    def agents_in(self, worktree: Worktree) -> list[Agent]:
        return self._presence.of(worktree).agents(self._identity)

    def others_in(self, worktree: Worktree) -> list[Agent]:
        """Return the sessions and agents in the worktree, except for the caller's own."""
        return self._presence.of(worktree).other_agents(self._identity)

    def is_caller_in(self, worktree: Worktree) -> bool:
        """Return whether the caller's own agent is in the worktree. A shell does not count."""
        here = self._presence.of(worktree)
        is_own_listed = len(self.agents_in(worktree)) > len(self.others_in(worktree))
        return is_own_listed or here.holds_process_of(self._identity)

    @property
    def caller_is_agent(self) -> bool:
        return may_be_agent(self._identity)


def may_be_agent(identity: CallerIdentity) -> bool:
    """Return whether an agent started the caller, or a sandbox hides who did."""
    caller = identity.caller
    has_variable = caller.env_is_own and agent_variable_in(caller.env)
    return bool(identity.agent_pid or caller.sandboxed or not caller.pid or has_variable)


async def read_company(
    change: ChangeContext, config: Config, worktrees: Sequence[Worktree]
) -> Company:
    """Make a fresh, full scan, because a change never relies on the cache of processes."""
    sessions = await read_live_sessions(change.repo, worktrees)

    def scan_processes() -> Company:
        # The scan needs every root, because a worktree may lie inside one of these.
        roots = [*(each.path for each in worktrees), *admin_directories(change.journal.common_dir)]
        scan = ProcessScan(agent_kinds(config), roots, full=True)
        return Company(
            read_presence(scan, worktrees, sessions), identify_caller(scan, change.caller)
        )

    return await read_in_thread(scan_processes)
