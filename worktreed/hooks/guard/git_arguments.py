"""A git subcommand's arguments, sorted as git's own parser sorts them."""

from collections.abc import Sequence

_MIN_ABBREVIATION = len("--ha")


def _may_be_cut_short(option: str) -> bool:
    # These are whole options, and the beginnings of others too.
    return len(option) >= _MIN_ABBREVIATION and option not in ("--edit", "--force")


class Options:
    def __init__(self, arguments: Sequence[str], valued: str = "") -> None:
        """`valued` names the options that take a value."""
        self.given: list[tuple[str, str]] = []
        self.operands: list[str] = []
        # What follows `--`, if that is there.
        self.paths: list[str] | None = None
        takes_value, words = valued.split(), iter(arguments)
        for word in words:
            if word == "--":
                self.paths = list(words)
            elif word.startswith("--"):
                name, joined, value = word.partition("=")
                self.given.append(
                    (name, next(words, "") if name in takes_value and not joined else value)
                )
            elif word.startswith("-") and word != "-":
                for at, name in enumerate((f"-{letter}" for letter in word[1:]), 2):
                    if name in takes_value:
                        self.given.append((name, word[at:] or next(words, "")))
                        break
                    self.given.append((name, ""))
            else:
                self.operands.append(word)

    def values(self, names: str) -> list[str]:
        """One for each time that any of them is given, in full or cut short."""
        wanted = names.split()
        return [
            value
            for given, value in self.given
            if given in wanted
            or (_may_be_cut_short(given) and any(w.startswith(given) for w in wanted))
        ]

    def has(self, names: str) -> bool:
        return bool(self.values(names))

    @property
    def all_operands(self) -> list[str]:
        return [*self.operands, *(self.paths or ())]
