"""Suggests the valid name that is nearest to a mistyped one."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from worktreed.base.late_imports import LateModule
from worktreed.base.text import shell_word

if TYPE_CHECKING:
    import difflib
else:
    difflib = LateModule("difflib")

# Comparing takes quadratic time, and no slip of the finger makes a name this long.
_MAX_LENGTH = 300
_MIN_PREFIX_LENGTH = 2


def nearest_name(word: str, valid: Iterable[str]) -> str | None:
    """Return the valid name that was most likely meant by `word`, or None if none is like it."""
    names = {name.lower(): name for name in sorted(valid) if name != word}
    typed = word.lower()[:_MAX_LENGTH]
    # A name that has the typed letters in another order, or starts with them, is the likeliest.
    likely = [name for name in names if sorted(name) == sorted(typed)]
    if not likely and len(typed.lstrip("-")) >= _MIN_PREFIX_LENGTH:
        likely = [name for name in names if name.startswith(typed)]
    close = difflib.get_close_matches(typed, likely or names, n=1, cutoff=0 if likely else 0.7)
    return names[close[0]] if close else None


def hint_with_suggestion(word: str, valid: Iterable[str], hint: str) -> str:
    """Return the hint, preceded by the valid name nearest to `word` if there is one."""
    nearest = nearest_name(word, valid)
    return hint if nearest is None else f"did you mean `{shell_word(nearest)}`? Otherwise, {hint}"
