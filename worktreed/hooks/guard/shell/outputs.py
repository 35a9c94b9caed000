"""This module predicts what a call prints, for the few programs whose output can be known."""

from worktreed.hooks.guard.shell.calls import Call
from worktreed.hooks.guard.shell.patterns import Pattern
from worktreed.hooks.guard.shell.programs import only_reads


def output_of(call: Call, stdin: str | None) -> str | None:
    """Return the call's output, or None if it is unknown."""
    match [call.program, *call.argv[1:]]:
        case ["echo", *words]:
            return " ".join(words)
        case ["cat"]:
            return stdin
        case ["pwd"]:
            return call.cwd
        case ["git", "rev-parse", "--show-toplevel"]:
            # This import is here because it would triple the time that `reader_child` takes to
            # start.
            from worktreed.git.discovery import top_level

            return call.cwd and top_level(call.cwd)
    return None


def words_printed_by(call: Call) -> list[str] | None:
    """Return the words that `xargs` would read from the call, or None if they are unknown."""
    operands = [word for word in call.argv[1:] if not word.startswith("-")]
    if call.program == "printf" and operands[:1] in ([r"%s\n"], [r"%s\0"]):
        return operands[1:]
    if call.program == "echo":
        return [
            each
            for word in operands
            for each in ([word] if type(word) is Pattern else word.split())
        ]
    if call.program == "ls" and not operands:
        return [Pattern("*")]
    if call.program == "ls" and ("-d" in call.argv or all(type(w) is Pattern for w in operands)):
        return operands
    return None


def with_action(find: Call, argv: list[str]) -> list[str] | None:
    """Rewrite `find ... | xargs ARGV` as one `find`. Return None if the call is no such `find`."""
    if find.program != "find" or not only_reads("find", find.argv[1:]):
        return None
    action = ["-exec", *argv, ";"]
    printing = [at for at, word in enumerate(find.argv) if word in ("-print", "-print0")]
    if printing:
        return [*find.argv[: printing[-1]], *action, *find.argv[printing[-1] + 1 :]]
    is_test = [word[:1] in "-(!" and word not in ("-H", "-L", "-P") for word in find.argv]
    if True not in is_test:
        return [*find.argv, *action]
    start = is_test.index(True)
    return [*find.argv[:start], "(", *find.argv[start:], ")", *action]
