"""Decides on a shell command: whether it would harm what someone else shares, and what to say."""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from worktreed.base.errors import Code, Failure
from worktreed.base.text import printable, shell_word, some_of
from worktreed.git.config import Config
from worktreed.git.stash import stashed_on
from worktreed.hooks.formats import Action
from worktreed.hooks.guard.coworkers import Coworkers
from worktreed.hooks.guard.git_calls import Hazard, OpenRepo
from worktreed.tracking.facts import Repo
from worktreed.worktrees import settings

_MAX_LAPSES = 5
_MAX_LAPSE_CHARS = 1000
_OWN_WORKTREE = "work in a worktree of your own: `worktreectl create {name} --base HEAD`"
_INSTEAD = {
    "discard": f"To take back your own edits, edit those files; or {_OWN_WORKTREE}.",
    "delete": f"Delete your own files by name, with `rm`; or {_OWN_WORKTREE}.",
    "sweep up": "Stage only your own files, by name (`git add PATH...`), then `git commit`.",
    "stash away": f"Commit your own files by name; or, for a clean tree, {_OWN_WORKTREE}.",
}


@dataclass(frozen=True, slots=True)
class Decision:
    action: Action = "none"
    message: str = ""
    # The message tells of a lapse in protection, which the model must hear of too.
    tells_of_lapse: bool = False

    def with_lapses(self, lapses: list[str]) -> "Decision":
        if not lapses:
            return self
        text = printable(f"worktreed warns: {_joined(lapses)}.")
        action = "warn" if self.action == "none" else self.action
        return Decision(action, f"{self.message} {text}".lstrip(), tells_of_lapse=True)


def _joined(lapses: list[str]) -> str:
    distinct = list(dict.fromkeys(lapses))
    rest = len(distinct) - _MAX_LAPSES
    shown = [lapse[:_MAX_LAPSE_CHARS] for lapse in distinct[:_MAX_LAPSES]]
    return "; ".join(shown + [f"and {rest} more"] * (rest > 0))


def is_turned_off(config: Config) -> bool:
    return settings.GUARD.read(config) == "off"


def _as_set(config: Config, action: Action, message: str) -> Decision:
    if is_turned_off(config):
        return Decision()
    action = "warn" if settings.GUARD.read(config) == "warn" else action
    return Decision(
        action, printable(f"worktreed {'denied this' if action == 'deny' else 'warns'}: {message}")
    )


class Guard:
    def __init__(
        self, open_repo: OpenRepo, coworkers_in: Callable[[Repo], Awaitable[Coworkers]]
    ) -> None:
        self._open, self._coworkers_in = open_repo, coworkers_in
        self._decisions: list[Decision] = []
        # By repository, the entries that the command itself will have pushed, less those popped.
        self._stashed: Counter[str] = Counter()

    @property
    def decision(self) -> Decision:
        """The first denial, or else the first warning."""
        found = (d for action in ("deny", "warn") for d in self._decisions if d.action == action)
        return next(found, Decision())

    async def judge(self, hazard: Hazard) -> None:
        repo, effect = hazard.repo, hazard.effect
        if repo.here.root and (effect.files or effect.moves_head):
            await self._judge_in_place(hazard, repo.here.root)
        for path in effect.removes:
            try:
                doomed = await self._open(path)
            except Failure as failure:
                if failure.code is not Code.NOT_A_REPO:
                    raise
            else:
                await self._judge_removal(hazard, doomed, path)
        if effect.verb == "stash away":
            self._stashed[repo.here.common_dir] += bool(effect.files)
        if effect.drops:
            await self._judge_stash(hazard)

    async def _object(self, repo: Repo, harm: str, instead: str) -> None:
        coworkers = await self._coworkers_in(repo)
        if coworkers:
            advice = instead.format(name=coworkers.free_name)
            message = f"{harm}, where {coworkers} also working. {advice}"
            action: Action = "deny" if coworkers.certain else "warn"
            self._decisions.append(_as_set(await repo.config(), action, message))

    async def _judge_in_place(self, hazard: Hazard, root: str) -> None:
        effect, would = hazard.effect, f"`{hazard.command}` would"
        if effect.files:
            harm = f"{would} {effect.verb} uncommitted work ({some_of(effect.files)}) in {root}"
            await self._object(hazard.repo, harm, _INSTEAD[effect.verb])
        else:
            instead = (
                f"Wait until they are done, or {_OWN_WORKTREE}. "
                "For an existing branch: `worktreectl create BRANCH`."
            )
            await self._object(hazard.repo, f"{would} move HEAD in {root}", instead)

    async def _judge_removal(self, hazard: Hazard, doomed: Repo, path: str) -> None:
        if doomed.here.root == path:
            command = f"worktreectl remove {shell_word(path)}".replace("{", "{{").replace("}", "}}")
            instead = f"When they are done, `{command}` removes it, and can be undone."
            await self._object(
                doomed, f"`{hazard.command}` would delete the worktree {path}", instead
            )

    async def _judge_stash(self, hazard: Hazard) -> None:
        repo, drops = hazard.repo, hazard.effect.drops
        pushed = self._stashed[repo.here.common_dir]
        self._stashed[repo.here.common_dir] -= 1
        others = [
            w for w in await repo.worktrees() if w.git_dir != repo.here.git_dir and not w.bare
        ]
        for position, entry in enumerate(await repo.stash()):
            branch = stashed_on(entry) if position + pushed in drops else None
            if holder := next((w for w in others if branch and w.holds(branch)), None):
                message = (
                    f"`{hazard.command}` would take stash@{{{position}}} ({entry.reason[:80]}), "
                    f"which was made on {branch}, the branch of {holder.path}. All worktrees share "
                    "one stash. Find your own entry with `git stash list`, and name it; "
                    "`git stash apply` takes none away."
                )
                self._decisions.append(_as_set(await repo.config(), "deny", message))
                return
