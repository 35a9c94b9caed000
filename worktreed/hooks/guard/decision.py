"""Decides whether a git command would harm someone else's work, and what to tell the agent.

The guard is the hook that checks an agent's shell command before it runs. A hazard is a git
command, found in that shell command, that could destroy work. A coworker is another agent that is
running in the checkout, or another process that has claimed it.

The guard denies a hazard that affects a checkout with a coworker, or that takes a stash entry of
another worktree. If it is not certain that a coworker is there, it only warns.
"""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from worktreed.base.errors import Code, Failure
from worktreed.base.text import abbreviated_list, printable, shell_word
from worktreed.git.config import Config
from worktreed.git.stash import stashed_on
from worktreed.hooks.formats import Action
from worktreed.hooks.guard.coworkers import Coworkers
from worktreed.hooks.guard.git_calls import Hazard, OpenRepo
from worktreed.hooks.guard.git_effects import EffectKind
from worktreed.tracking.repo import Repo
from worktreed.worktrees import settings

_MAX_GAPS_SHOWN = 5
_MAX_GAP_CHARS = 1000
_OWN_WORKTREE_ADVICE = "work in a worktree of your own: `worktreectl create {name} --base HEAD`"
_VERB_BY_KIND = {
    EffectKind.DISCARD: "discard",
    EffectKind.DELETE: "delete",
    EffectKind.STAGE_OR_COMMIT: "sweep up",
    EffectKind.STASH: "stash away",
}
_ADVICE_BY_KIND = {
    EffectKind.DISCARD: (
        f"To take back your own edits, edit those files; or {_OWN_WORKTREE_ADVICE}."
    ),
    EffectKind.DELETE: f"Delete your own files by name, with `rm`; or {_OWN_WORKTREE_ADVICE}.",
    EffectKind.STAGE_OR_COMMIT: (
        "Stage only your own files, by name (`git add PATH...`), then `git commit`."
    ),
    EffectKind.STASH: (
        f"Commit your own files by name; or, for a clean tree, {_OWN_WORKTREE_ADVICE}."
    ),
}


@dataclass(frozen=True, slots=True)
class Decision:
    """A hook's answer, before it is put into an agent's format."""

    action: Action = "none"
    message: str = ""
    # This is true if the message reports a gap in protection, such as a command that could not be
    # checked. The message must then reach the agent's language model, and not only the user.
    reports_protection_gap: bool = False

    def with_protection_gaps(self, gaps: list[str]) -> "Decision":
        """Return this decision with a warning added about any gaps in protection."""
        if not gaps:
            return self
        text = printable(f"worktreed warns: {_join_gaps(gaps)}.")
        action = "warn" if self.action == "none" else self.action
        return Decision(action, f"{self.message} {text}".lstrip(), reports_protection_gap=True)


def _join_gaps(gaps: list[str]) -> str:
    distinct = list(dict.fromkeys(gaps))
    omitted = len(distinct) - _MAX_GAPS_SHOWN
    shown = [gap[:_MAX_GAP_CHARS] for gap in distinct[:_MAX_GAPS_SHOWN]]
    if omitted > 0:
        shown.append(f"and {omitted} more")
    return "; ".join(shown)


def is_turned_off(config: Config) -> bool:
    return settings.GUARD.read(config) == "off"


def _apply_guard_setting(config: Config, action: Action, message: str) -> Decision:
    """Make a decision, softened to a warning or to nothing if `worktreed.guard` says so."""
    if is_turned_off(config):
        return Decision()
    action = "warn" if settings.GUARD.read(config) == "warn" else action
    return Decision(
        action, printable(f"worktreed {'denied this' if action == 'deny' else 'warns'}: {message}")
    )


class Guard:
    """Judges the hazards of one shell command, in the order in which they would run."""

    def __init__(
        self, open_repo: OpenRepo, coworkers_in: Callable[[Repo], Awaitable[Coworkers]]
    ) -> None:
        self._open, self._coworkers_in = open_repo, coworkers_in
        self._decisions: list[Decision] = []
        # For each repository, this counts the stash entries that the command will have pushed so
        # far, minus those that it will have popped. They shift the positions of the existing
        # entries.
        self._net_stash_pushes: Counter[str] = Counter()

    @property
    def decision(self) -> Decision:
        """Return the first denial, or else the first warning."""
        found = (d for action in ("deny", "warn") for d in self._decisions if d.action == action)
        return next(found, Decision())

    async def judge(self, hazard: Hazard) -> None:
        repo, effect = hazard.repo, hazard.effect
        if repo.here.root and (effect.files or effect.moves_head):
            await self._judge_checkout_change(hazard, repo.here.root)
        for path in effect.removed_worktrees:
            try:
                target = await self._open(path)
            except Failure as failure:
                if failure.code is not Code.NOT_A_REPO:
                    raise
            else:
                await self._judge_removal(hazard, target, path)
        if effect.kind is EffectKind.STASH and effect.files:
            self._net_stash_pushes[repo.here.common_dir] += 1
        if effect.dropped_stash_positions:
            await self._judge_stash(hazard)

    async def _object_if_coworkers(self, repo: Repo, harm: str, advice_template: str) -> None:
        """Object if the checkout has coworkers: deny if one is certain, and otherwise warn."""
        coworkers = await self._coworkers_in(repo)
        if coworkers:
            advice = advice_template.format(name=coworkers.unused_worktree_name)
            message = f"{harm}, where {coworkers.names_with_verb()} also working. {advice}"
            action: Action = "deny" if coworkers.certain else "warn"
            self._decisions.append(_apply_guard_setting(await repo.config(), action, message))

    async def _judge_checkout_change(self, hazard: Hazard, root: str) -> None:
        effect, would = hazard.effect, f"`{hazard.command}` would"
        if effect.files:
            files = abbreviated_list(effect.files)
            harm = f"{would} {_VERB_BY_KIND[effect.kind]} uncommitted work ({files}) in {root}"
            await self._object_if_coworkers(hazard.repo, harm, _ADVICE_BY_KIND[effect.kind])
        else:
            advice_template = (
                f"Wait until they are done, or {_OWN_WORKTREE_ADVICE}. "
                "For an existing branch: `worktreectl create BRANCH`."
            )
            await self._object_if_coworkers(
                hazard.repo, f"{would} move HEAD in {root}", advice_template
            )

    async def _judge_removal(self, hazard: Hazard, target: Repo, path: str) -> None:
        if target.here.root == path:
            command = f"worktreectl remove {shell_word(path)}".replace("{", "{{").replace("}", "}}")
            advice_template = f"When they are done, `{command}` removes it, and can be undone."
            await self._object_if_coworkers(
                target, f"`{hazard.command}` would delete the worktree {path}", advice_template
            )

    async def _judge_stash(self, hazard: Hazard) -> None:
        """Deny a command that would drop a stash entry made on another worktree's branch."""
        repo, dropped_stash_positions = hazard.repo, hazard.effect.dropped_stash_positions
        pushed = self._net_stash_pushes[repo.here.common_dir]
        self._net_stash_pushes[repo.here.common_dir] -= 1
        others = [
            w for w in await repo.worktrees() if w.git_dir != repo.here.git_dir and not w.bare
        ]
        for position, entry in enumerate(await repo.stash()):
            branch = stashed_on(entry) if position + pushed in dropped_stash_positions else None
            if other := next((w for w in others if branch and w.holds(branch)), None):
                message = (
                    f"`{hazard.command}` would take stash@{{{position}}} ({entry.reason[:80]}), "
                    f"which was made on {branch}, the branch of {other.path}. All worktrees share "
                    "one stash. Find your own entry with `git stash list`, and name it; "
                    "`git stash apply` takes none away."
                )
                self._decisions.append(_apply_guard_setting(await repo.config(), "deny", message))
                return
