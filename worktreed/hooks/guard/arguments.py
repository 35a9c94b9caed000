"""This module splits a command's arguments into options, operands and paths, as git and `rm` do.

It understands bundled short options (`-fd`), `--name=value`, abbreviated long options and `--`. It
knows no particular command, so the caller says which options take a value.
"""

from collections.abc import Sequence

_MIN_ABBREVIATION = len("--ha")


def _may_be_abbreviation(option: str) -> bool:
    # `--edit` and `--force` are complete options, although longer options also begin with them.
    return len(option) >= _MIN_ABBREVIATION and option not in ("--edit", "--force")


class ParsedArguments:
    """This class holds the parsed arguments of one command.

    Wherever it takes option names, they come in one string, separated by spaces: `"-f --force"`.
    """

    def __init__(self, arguments: Sequence[str], value_options: str = "") -> None:
        """Parse the arguments. `value_options` names the options that take a value."""
        # Each option is listed with its value, which is empty if it has none.
        self.given: list[tuple[str, str]] = []
        self.operands: list[str] = []
        # These are the words after `--`, or None if there is no `--`.
        self.paths: list[str] | None = None
        takes_value, words = value_options.split(), iter(arguments)
        for word in words:
            if word == "--":
                self.paths = list(words)
            elif word.startswith("--"):
                name, joined, value = word.partition("=")
                self.given.append(
                    (name, next(words, "") if name in takes_value and not joined else value)
                )
            elif word.startswith("-") and word != "-":
                for position, name in enumerate((f"-{letter}" for letter in word[1:]), 2):
                    if name in takes_value:
                        self.given.append((name, word[position:] or next(words, "")))
                        break
                    self.given.append((name, ""))
            else:
                self.operands.append(word)

    def values(self, names: str) -> list[str]:
        """Return one value for each use of any of the named options, in full or abbreviated."""
        wanted = names.split()
        return [
            value
            for given, value in self.given
            if given in wanted
            or (_may_be_abbreviation(given) and any(w.startswith(given) for w in wanted))
        ]

    def has(self, names: str) -> bool:
        return bool(self.values(names))

    @property
    def all_operands(self) -> list[str]:
        return [*self.operands, *(self.paths or ())]
