"""Defines a hook's answer, and applies the setting that softens the guard's objections."""

from dataclasses import dataclass, replace

from worktreed.base.text import printable
from worktreed.git.config import Config
from worktreed.hooks.formats import Action
from worktreed.worktrees import settings

_MAX_GAPS_SHOWN = 5
_MAX_GAP_CHARS = 1000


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

    def with_notices(self, notices: list[str]) -> "Decision":
        """Return this decision with text added for the model. A notice stops nothing."""
        if not notices:
            return self
        action = "inform" if self.action == "none" else self.action
        return replace(self, action=action, message="\n".join([self.message, *notices]).lstrip())


def _join_gaps(gaps: list[str]) -> str:
    distinct = list(dict.fromkeys(gaps))
    omitted = len(distinct) - _MAX_GAPS_SHOWN
    shown = [gap[:_MAX_GAP_CHARS] for gap in distinct[:_MAX_GAPS_SHOWN]]
    if omitted > 0:
        shown.append(f"and {omitted} more")
    return "; ".join(shown)


def is_turned_off(config: Config) -> bool:
    return settings.GUARD.read_or(config, "deny") == "off"


def objection(config: Config, action: Action, message: str) -> Decision:
    """Make a decision, softened to a warning or to nothing if `worktreed.guard` says so."""
    if is_turned_off(config):
        return Decision()
    action = "warn" if settings.GUARD.read_or(config, "deny") == "warn" else action
    return Decision(
        action, printable(f"worktreed {'denied this' if action == 'deny' else 'warns'}: {message}")
    )
