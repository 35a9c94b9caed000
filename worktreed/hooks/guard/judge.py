"""Decides who an effect would harm, and so whether to deny its command.

A hazard is an effect of one command on one checkout. The asker is the session, or the subagent,
that is about to run the command. These can be harmed:

- A coworker: another session, agent or claim in the checkout. Any uncommitted work there that is
  not provably the asker's own counts as the coworker's.
- A person, whose uncommitted work is in a checkout that is not the asker's own.
- The parent of a subagent, if they share the checkout.

If it is not certain that a coworker is there, the guard only warns.
"""

import os
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace

from worktreed.base.disk_spelling import real_path
from worktreed.base.tasks import read_in_thread
from worktreed.git.config import Config
from worktreed.git.discovery import top_level
from worktreed.git.history import ReflogEntry
from worktreed.hooks.formats import Action
from worktreed.hooks.guard.coworkers import Coworkers
from worktreed.hooks.guard.decision import Decision, objection
from worktreed.hooks.guard.effects import Effect, EffectKind, Hazard, OpenRepo
from worktreed.hooks.guard.messages import Harm, Victim, explain
from worktreed.hooks.guard.related_checkouts import checkout_around, checkout_at, original_of_copy
from worktreed.hooks.guard.stash_origin import possible_origins
from worktreed.rescue.assume_unchanged_edits import index_marks
from worktreed.tracking.repo import Repo

# A subagent is often asked to rewrite or rename its parent's files, so only a loss is denied.
_DENIED_TO_SUBAGENTS = (
    EffectKind.DISCARD,
    EffectKind.DISCARD_STAGED,
    EffectKind.DELETE,
    EffectKind.STASH,
    EffectKind.CARRY,
)


class Guard:
    """Judges the hazards of one shell command, which starts in `cwd`, in the order given."""

    def __init__(
        self,
        open_repo: OpenRepo,
        coworkers_in: Callable[[Repo], Awaitable[Coworkers]],
        may_have_others_edits: Callable[[Repo], bool],
        cwd: str | None,
    ) -> None:
        self._open, self._coworkers_in, self._cwd = open_repo, coworkers_in, cwd
        self._may_have_others_edits = may_have_others_edits
        # This is the first denial, or else the first warning.
        self.decision = Decision()
        # For each repository, this counts the stash entries that the command will have pushed so
        # far, minus those that it will have popped. They shift the positions of the existing
        # entries.
        self._net_stash_pushes: Counter[str] = Counter()

    async def judge(self, hazard: Hazard) -> None:
        repo, effect = hazard.repo, hazard.effect
        if self.decision.action == "deny":
            return
        # The files in a copy of a worktree are not the ones that its coworkers are editing.
        is_change = effect.files or effect.disturbs_everyone
        if repo.here.root and is_change and not await original_of_copy(self._open, repo):
            await self._judge_checkout_change(hazard)
        if repo.here.root and effect.list_named_files:
            await self._judge_named_files(hazard, effect.list_named_files)
        for worktree in await repo.worktrees() if effect.branches else ():
            held = list(filter(worktree.holds, effect.branches))
            if held and (holder := await checkout_at(self._open, worktree.path)):
                moved = Effect(moves_head=True, branches=held)
                await self._judge_checkout_change(Hazard(hazard.command, holder, moved))
        self._net_stash_pushes[repo.here.common_dir] += effect.pushes_stash
        if effect.dropped_stash_positions:
            pushed = self._net_stash_pushes[repo.here.common_dir]
            self._net_stash_pushes[repo.here.common_dir] -= 1
            for position, entry in enumerate(await repo.stash()):
                if position + pushed in effect.dropped_stash_positions:
                    await self._judge_stash_entry(hazard, position, entry)

    async def leave_to_a_person(self, message: str, repo: Repo | None) -> None:
        """Deny what no agent may do. `repo` is the asker's, whose settings may soften that."""
        config = await repo.config() if repo else Config({}, frozenset(), {})
        self.decision = objection(config, "deny", message)

    async def _coworkers_in_and_around(self, repo: Repo) -> Coworkers:
        """Return who is in the checkout, or in the one that it is a part of."""
        inside = await self._coworkers_in(repo)
        if not (outer := await checkout_around(self._open, repo)):
            return inside
        if inside.is_own_checkout:
            # A repository of the asker's own may just happen to lie in another, such as one that
            # tracks a home directory.
            path = os.path.relpath(repo.here.require_root(), outer.here.require_root())
            if path not in (await index_marks(outer, outer.here)).submodules:
                return inside
        around = await self._coworkers_in_and_around(outer)
        return replace(
            inside,
            certain=list(dict.fromkeys(inside.certain + around.certain)),
            possible=list(dict.fromkeys(inside.possible + around.possible)),
            is_own_checkout=inside.is_own_checkout or around.is_own_checkout,
            is_shared_with_parent=inside.is_shared_with_parent or around.is_shared_with_parent,
        )

    async def _judge_checkout_change(self, hazard: Hazard) -> None:
        effect, coworkers = hazard.effect, await self._coworkers_in_and_around(hazard.repo)
        # To those who are only around it, a checkout is worth no more than its uncommitted work.
        if effect.removes_checkout and not await self._coworkers_in(hazard.repo):
            disturbs = False
        else:
            disturbs = effect.disturbs_everyone
        own_work, theirs, not_the_workers = coworkers.own_work, [], []
        if coworkers.certain or not coworkers.is_own_checkout:
            theirs = await read_in_thread(own_work.not_own, effect.files)
        if coworkers.is_shared_with_parent or coworkers.possible:
            not_the_workers = await read_in_thread(own_work.not_the_subagents_own, effect.files)
        own = sorted(set(effect.files).difference(theirs, not_the_workers))
        harm = Harm(hazard, Victim.COWORKER, coworkers, theirs, own)
        is_loss = not_the_workers and effect.kind in _DENIED_TO_SUBAGENTS
        if coworkers.certain and (theirs or disturbs):
            await self._object("deny", harm)
        elif theirs and effect.kind.takes_work_away:
            await self._object("deny", replace(harm, victim=Victim.PERSON))
        elif coworkers.is_shared_with_parent and is_loss:
            await self._object("deny", replace(harm, victim=Victim.PARENT, files=not_the_workers))
        elif coworkers.possible and (not_the_workers or disturbs):
            await self._object("warn", replace(harm, files=not_the_workers))

    async def _judge_named_files(
        self, hazard: Hazard, list_files: Callable[[], Awaitable[list[str]]]
    ) -> None:
        """Object to staging or committing, by name, a file that only another session has edited."""
        # Agents commit all day, and finding the coworkers takes a scan of the processes.
        if not self._may_have_others_edits(hazard.repo):
            return
        coworkers = await self._coworkers_in(hazard.repo)
        if coworkers.certain and coworkers.edited_only_by_others:
            files = await list_files()
            if theirs := [path for path in files if path in coworkers.edited_only_by_others]:
                own = await read_in_thread(lambda: list(filter(coworkers.own_work.is_own, files)))
                await self._object("deny", Harm(hazard, Victim.COWORKER, coworkers, theirs, own))

    async def _judge_stash_entry(self, hazard: Hazard, position: int, entry: ReflogEntry) -> None:
        """Object if taking the entry off the stash would take it from someone else."""
        here = hazard.repo
        roots = [each.path for each in await possible_origins(here, entry)]
        origins = [repo for root in roots if (repo := await checkout_at(self._open, root))]
        origins = origins or ([here] if here.here.root else [])
        may_be_from_here = any(each.here.git_dir == here.here.git_dir for each in origins)
        standings = [(each, await self._coworkers_in_and_around(each)) for each in origins]
        stash = await here.stash()
        if any(c.is_own_checkout and c.own_work.has_stashed(entry, stash) for _, c in standings):
            return
        # An entry that is popped where it was made only goes back to where its owner left it.
        is_safe_for_a_person = any(coworkers.is_own_checkout for _, coworkers in standings) or (
            may_be_from_here and hazard.effect.applies_stash
        )
        for origin, coworkers in standings:
            if coworkers.certain or not is_safe_for_a_person:
                victim = Victim.COWORKER if coworkers.certain else Victim.PERSON
                harm = Harm(replace(hazard, repo=origin), victim, coworkers)
                name = f"stash@{{{position}}} ({entry.reason[:80]})"
                await self._object("deny", replace(harm, stash_entry=name))

    async def _object(self, action: Action, harm: Harm) -> None:
        if self.decision.action in ("deny", action):
            return
        cwd, repo = self._cwd and real_path(self._cwd), harm.hazard.repo
        is_here = bool(cwd) and await read_in_thread(top_level, cwd or "/") == repo.here.root
        message = await explain(harm, cwd if is_here else None)
        found = objection(await repo.config(), action, message)
        if found.action == "deny" or self.decision.action == "none":
            self.decision = found
