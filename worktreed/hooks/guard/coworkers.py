"""Who else is in a checkout, as the guard counts them."""

from dataclasses import dataclass

from worktreed.base.text import some_of
from worktreed.hooks.sessions import Sessions
from worktreed.tracking.facts import Repo
from worktreed.verdict.context import VerdictRequest, load_verdict_context
from worktreed.verdict.decision import free_name, read_signal
from worktreed.verdict.signals import markers, processes, taskwarrior


@dataclass(frozen=True, slots=True)
class Coworkers:
    # Live agents, and claims, of other processes.
    coworkers: list[str]
    # Those who only bring a warning: they may be the caller itself, or long gone.
    maybe: list[str]
    # For a worktree to move out to.
    free_name: str

    def __str__(self) -> str:
        names = self.coworkers or self.maybe
        return f"{some_of(names)} {'is' if len(names) == 1 else 'are'}"


async def coworkers_in(
    repo: Repo, question: VerdictRequest, sessions: Sessions | None
) -> Coworkers:
    scene = await load_verdict_context(repo, question)
    found = (await read_signal(processes.look, processes.Processes, scene)).others
    names = {agent.pid: agent.name for agent in found}
    for marker in (await read_signal(markers.look, markers.Markers, scene)).others:
        process = scene.census.table.get(marker.pid)
        names.setdefault(marker.pid, (process and scene.census.name_of(process)) or "a session")
    coworkers = [f"{name} (pid {pid})" for pid, name in names.items()]
    maybe = []
    if not coworkers:
        if count := sessions.others_in(repo.here.git_dir) if sessions else 0:
            maybe.append(
                "another session or subagent of yours" + f" ({count} in all)" * (count > 1)
            )
        tasks = (await read_signal(taskwarrior.look, taskwarrior.Taskwarrior, scene)).others
        maybe += [f"{task.agent or 'someone'} (on task {task.id})" for task in tasks]
    return Coworkers(coworkers, maybe, free_name(await repo.refs(), scene))
