"""This module works out which checkouts, and which files in them, to save before a shell command.

It starts from the command's hazards. The hook takes a snapshot of each of these checkouts before
the command runs, whoever the work there belongs to.
"""

from dataclasses import dataclass

from worktreed.base.paths import is_within
from worktreed.hooks.guard.effects import EffectKind, Hazard, OpenRepo
from worktreed.hooks.guard.related_checkouts import checkout_at
from worktreed.rescue.assume_unchanged_edits import index_marks
from worktreed.rescue.files_at_risk import FilesAtRisk
from worktreed.tracking.repo import Repo


@dataclass(slots=True)
class CheckoutAtRisk:
    """One checkout that must be saved before the command runs."""

    repo: Repo
    # The snapshot's reason names this command.
    command: str
    at_risk: FilesAtRisk


class CheckoutsAtRisk:
    """This class collects the checkouts that one shell command puts at risk."""

    def __init__(self, open_repo: OpenRepo) -> None:
        self._open = open_repo
        self.by_root: dict[str, CheckoutAtRisk] = {}

    def add(self, repo: Repo, command: str = "a shell command") -> FilesAtRisk:
        """Have the checkout saved, and return its set of files at risk for the caller to add to."""
        checkout = CheckoutAtRisk(repo, command, FilesAtRisk())
        return self.by_root.setdefault(repo.here.require_root(), checkout).at_risk

    async def add_hazard(self, hazard: Hazard) -> None:
        repo, effect = hazard.repo, hazard.effect
        takes_files = effect.kind.takes_work_away and bool(effect.files)
        # A checkout is saved even if the effect names no file, because `git status` does not show
        # every edit that git would discard.
        may_discard = effect.discarded_pathspecs is not None
        if not (
            repo.here.root and (takes_files or may_discard or effect.moves_head or effect.at_risk)
        ):
            return
        at_risk = self.add(repo, hazard.command)
        if takes_files:
            at_risk.paths.update(path.rstrip("/") for path in effect.files)
            at_risk.includes_index |= effect.kind in (EffectKind.DISCARD, EffectKind.DISCARD_STAGED)
        if may_discard:
            at_risk.includes_index |= takes_files and effect.kind is not EffectKind.STASH
            at_risk.paths.update((await index_marks(repo, repo.here)).assume_unchanged)
        if effect.at_risk:
            at_risk.paths |= effect.at_risk.paths
            at_risk.patterns |= effect.at_risk.patterns
            at_risk.includes_index |= effect.at_risk.includes_index

    async def add_nested_worktrees(self, repo: Repo) -> None:
        for worktree in await repo.worktrees():
            is_nested = is_within(worktree.path, repo.here.require_root())
            if is_nested and (nested := await checkout_at(self._open, worktree.path)):
                self.add(nested)
