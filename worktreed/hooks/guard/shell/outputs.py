"""This module predicts what a call prints, for the few programs whose output can be known."""

import os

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
        case ["dirname", path] if path.startswith("/"):
            return os.path.dirname(path.rstrip("/"))
        case ["git", "rev-parse", *options] if call.cwd:
            return _git_location(call.cwd, [o for o in options if o != "--path-format=absolute"])
    return None


def _git_location(cwd: str, options: list[str]) -> str | None:
    """Return the absolute path that `git rev-parse` prints with these options, if it is known."""
    # These imports are here because they would triple the time that `reader_child` takes to start.
    from worktreed.base.paths import read_text
    from worktreed.git.discovery import git_dir_named_by, top_level

    root = top_level(cwd)
    if root and options == ["--git-common-dir"]:
        git_dir = git_dir_named_by(root)
        common_dir = (read_text(f"{git_dir}/commondir") or ".").strip()
        return os.path.normpath(os.path.join(git_dir, common_dir))
    return root if options == ["--show-toplevel"] else None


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


def equivalent_of_pipe(source: Call, argv: list[str], is_given_by_xargs: bool) -> list[str] | None:
    """Return one command that has the effect of piping `source` into `argv`, if there is one."""
    printing = source.argv[1:2] if source.program == "git" else []
    if is_given_by_xargs and argv[:1] == ["rm"]:
        if source.program == "find" and only_reads("find", source.argv[1:]):
            return _with_action(source, argv)
        if printing == ["ls-files"] and not {"-o", "--others"}.isdisjoint(source.argv):
            ignored = "-X" if not {"-i", "--ignored"}.isdisjoint(source.argv) else "-q"
            paths = [word for word in source.argv[2:] if not word.startswith("-")]
            return ["git", "clean", "-fd", ignored, "--", *paths]
    is_reversed = argv[:2] == ["git", "apply"] and argv[2:] in (["-R"], ["--reverse"])
    if is_reversed and printing == ["diff"]:
        words = [word for word in source.argv[2:] if not word.startswith("-")]
        if "--" in source.argv:
            words = source.argv[source.argv.index("--") + 1 :]
        return ["git", "restore", "--", *(words or [":/"])]
    return None


def _with_action(find: Call, argv: list[str]) -> list[str]:
    """Rewrite `find ... | xargs ARGV` as one `find`."""
    action = ["-exec", *argv, ";"]
    printing = [at for at, word in enumerate(find.argv) if word in ("-print", "-print0")]
    if printing:
        return [*find.argv[: printing[-1]], *action, *find.argv[printing[-1] + 1 :]]
    is_test = [word[:1] in "-(!" and word not in ("-H", "-L", "-P") for word in find.argv]
    if True not in is_test:
        return [*find.argv, *action]
    start = is_test.index(True)
    return [*find.argv[:start], "(", *find.argv[start:], ")", *action]
