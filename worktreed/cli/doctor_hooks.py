"""The checks of `doctor` that say whether agents' hooks run."""

from collections.abc import Iterator

from worktreed.agents.catalog import HOOKS_BY_AGENT, KNOWN_AGENTS
from worktreed.base.wire import Model
from worktreed.cli.doctor_check import Check
from worktreed.install.hook_health import health_of


# systemd may run a daemon of another build, so these types hold only the fields that are read.
class _Agent(Model):
    """One agent in a worktree. `session` is None if it has sent no event."""

    name: str
    pid: int
    session: str | None = None


class _Worktree(Model):
    """The part of a listed worktree that says who is in it."""

    path: str
    agents: list[_Agent] | None = None


class AgentListing(Model):
    """The part of the result of `list` that says which agents are running."""

    worktrees: list[_Worktree]


def check_hooks(directory: str) -> Iterator[Check]:
    """Report, from the agents' settings, whose hooks would run in `directory`."""
    working, is_any_installed = [], False
    for name in HOOKS_BY_AGENT:
        health = health_of(name, directory)
        is_any_installed |= bool(health.scopes)
        for problem in health.problems:
            yield Check("hooks", "warn", problem.detail, problem.fix)
        if health.scopes and not health.problems:
            working.append(name if "user" in health.scopes else f"{name} ({health.scopes[0]})")
    if working:
        yield Check("hooks", "ok", f"installed for {', '.join(working)}")
    elif not is_any_installed:
        fix = f"worktreectl install {'|'.join(HOOKS_BY_AGENT)}"
        yield Check("hooks", "note", "in no agent's settings, so nothing is guarded", fix)


def check_silent_agents(listing: AgentListing) -> Iterator[Check]:
    """Name each running agent that has sent no event. This catches what no settings file shows."""
    hooks_by_kind = {kind.name: kind.hooks for kind in KNOWN_AGENTS}
    for tree in listing.worktrees:
        for agent in tree.agents or ():
            if agent.session is not None or agent.name not in hooks_by_kind:
                continue
            who = f"{agent.name} (pid {agent.pid}) in {tree.path}"
            if not (hooks := hooks_by_kind[agent.name]):
                detail = f"{who} is not guarded, because worktreed has no hooks for {agent.name}"
                yield Check("agents", "note", detail, "give it a worktree of its own")
                continue
            fix = f"run `worktreectl install {hooks.name}` if you have not, and restart it"
            if hooks.is_silent_until_prompt:
                detail = f"{who} has sent no hook event, which is normal before its first prompt"
                yield Check("agents", "note", detail, f"if it has had a prompt, {fix}")
            else:
                detail = f"{who} has sent no hook event, so its commands may not be guarded"
                yield Check("agents", "warn", detail, fix)
