"""Lists a checkout's turns, and finds the one that a command names."""

import contextlib
from dataclasses import dataclass
from typing import Annotated

from worktreed.agents.live_sessions import keeps_prompts
from worktreed.base.errors import Code, Failure
from worktreed.base.tasks import map_concurrently, read_in_thread
from worktreed.base.text import shell_word
from worktreed.base.wire import Model, about
from worktreed.git.runner import GitFailure
from worktreed.rescue.limits import are_enabled
from worktreed.rewind.differences import compare
from worktreed.rewind.marks import Cause, CheckoutState, TurnMark, TurnMarks, UnreadableMark
from worktreed.rewind.present_state import read_present_state
from worktreed.tracking.repo import Repo

_DAMAGED = "its mark is damaged"


class ListedTurn(Model):
    """One turn of a checkout. It lasts until the next one begins."""

    turn: Annotated[int, about("The turn's number in its checkout.")]
    time: Annotated[int, about("When it began, in seconds since the Unix epoch.")]
    cause: Annotated[
        Cause,
        about(
            "What began it: a `prompt`, the `arrival` of a session that was prompted elsewhere, or "
            "a `rewind`."
        ),
    ]
    agent: Annotated[str | None, about("The agent's name, or null for a rewind.")]
    session: Annotated[str | None, about("The id of the agent's session, or null for a rewind.")]
    prompt: Annotated[
        str | None,
        about("The prompt's first line, cut to 80 characters, or null if none was kept."),
    ]
    files: Annotated[
        int | None, about("How many files changed during the turn, or null if that is unknown.")
    ]
    shared_with: Annotated[list[str], about("The other agents that were there when it began.")]
    problem: Annotated[
        str | None, about("Why the files at its start are unknown, or null if they are known.")
    ]


@dataclass(frozen=True, slots=True)
class ChosenTurn:
    """The turn that a command names."""

    mark: TurnMark
    # These come oldest first.
    later: list[TurnMark | UnreadableMark]

    def spared_before(self) -> list[str]:
        """Return what git ignored at the earlier rewinds of this turn, if no other has begun.

        Such a rewind may have undone the rule that ignored a file. Repeating the rewind, as after
        a failure, must still leave that file alone.
        """
        rewinds = [m for m in self.later if isinstance(m, TurnMark) and m.cause == "rewind"]
        if self.mark.cause == "rewind" or len(rewinds) < len(self.later):
            return []
        return [path for mark in rewinds if mark.state for path in mark.state.ignored]

    def require_start(self) -> CheckoutState:
        return _require_state(self.mark)

    def require_end(self) -> CheckoutState | None:
        """Return the files at the start of the next turn, or None if there is no next turn."""
        return _require_state(self.later[0]) if self.later else None


def _require_state(mark: TurnMark | UnreadableMark) -> CheckoutState:
    if isinstance(mark, TurnMark) and mark.state:
        return mark.state
    raise _unknown_files(mark)


def _unknown_files(mark: TurnMark | UnreadableMark) -> Failure:
    cause = mark.problem if isinstance(mark, TurnMark) else _DAMAGED
    return Failure(
        Code.RESTORE_FAILED,
        f"the files at the start of turn {mark.number} are unknown: {cause}",
        "choose another turn from `worktreectl rewind --list`",
    )


async def choose_turn(repo: Repo, number: int | None) -> ChosenTurn:
    """Find the turn in the checkout `repo.here`. Without a number, take an agent's latest turn.

    The turns that rewinds began are then passed over, so that a rewind can safely be repeated.
    """
    root = repo.here.require_root()

    def find() -> ChosenTurn | None:
        later: list[TurnMark | UnreadableMark] = []
        for mark in TurnMarks.of_checkout(root).newest_first():
            is_rewind = isinstance(mark, TurnMark) and mark.cause == "rewind"
            if mark.number == number or (number is None and not is_rewind):
                if isinstance(mark, UnreadableMark):
                    raise _unknown_files(mark)
                return ChosenTurn(mark, later[::-1])
            later.append(mark)
        if later:
            what = f"no turn {number}" if number else "no turn of an agent left"
            hint = f"`worktreectl -C {shell_word(root)} rewind --list` shows its turns"
            raise Failure(Code.NOT_FOUND, f"{root} has {what}", hint)
        return None

    if chosen := await read_in_thread(find):
        return chosen
    raise Failure(Code.NOT_FOUND, f"no turn has been marked in {root}", await why_no_turns(repo))


async def why_no_turns(repo: Repo) -> str:
    if not are_enabled(await repo.config()):
        return "worktreed.snapshots is false, and turns need snapshots"
    return "each prompt marks one if the agent's hooks run, which `worktreectl doctor` checks"


async def list_turns(repo: Repo, warnings: list[str]) -> list[ListedTurn]:
    """Return the turns of the checkout `repo.here`, newest first."""
    root, shows_prompts = repo.here.require_root(), await keeps_prompts(repo)
    stored = await read_in_thread(TurnMarks.of_checkout, root)
    marks = await read_in_thread(lambda: list(stored.newest_first()))
    end, spans = await read_present_state(repo) if marks else None, []
    for mark in marks:
        if isinstance(mark, UnreadableMark):
            warnings.append(f"turn {mark.number} is left out, because {_DAMAGED}")
            end = None
        else:
            spans.append((mark, end))
            end = mark.state

    async def describe(span: tuple[TurnMark, CheckoutState | None]) -> ListedTurn:
        (mark, end), files = span, None
        if mark.state and end:
            # git fails if it has deleted a commit that was amended or rebased.
            with contextlib.suppress(GitFailure):
                files = len((await compare(repo.git, repo.here, mark.state, end)).files)
        prompt = await read_in_thread(stored.prompt_of, mark.number) if shows_prompts else None
        return ListedTurn(
            mark.number, int(mark.corrected_time), mark.cause, mark.agent or None,
            mark.session or None, prompt, files, mark.shared_with,
            mark.problem or None,
        )  # fmt: skip

    return await map_concurrently(describe, spans)
