"""This module holds the rules for programs that change the files which they name, such as `rm`.

A rule is given the words after the program's name, with patterns already expanded, and yields one
`PathChange` for each path. It does not ask who owns a file: `path_effects.py` turns the changes
into effects on checkouts. To add a program, add its rule to `_RULES`, and its name to
`FILE_PROGRAMS` in `shell/programs.py`. The rules do blocking I/O.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from worktreed.hooks.guard.arguments import ParsedArguments
from worktreed.hooks.guard.effects import EffectKind, PathChange
from worktreed.hooks.guard.find_expression import FindCommand
from worktreed.hooks.guard.shell.budget import Budget
from worktreed.hooks.guard.shell.calls import Call
from worktreed.hooks.guard.shell.patterns import expand_pattern, matches_pattern
from worktreed.hooks.guard.shell.programs import only_reads
from worktreed.hooks.guard.shell.words import UNKNOWN


@dataclass(slots=True)
class FileCall:
    """One call of a program that has a rule here."""

    arguments: Sequence[str]
    # This is None if the directory cannot be worked out.
    cwd: str | None
    # A rule adds the folders in which the call may change files that it does not name.
    work_directories: list[str] = field(default_factory=list)

    def path(self, word: str) -> str:
        """Return a word as an absolute path, or as `UNKNOWN` if even its start is unknown."""
        if word[:1] == UNKNOWN or (self.cwd is None and word[:1] != "/"):
            return UNKNOWN
        # A final slash is kept, because with one a program follows a link to the folder behind it.
        return os.path.normpath(os.path.join(self.cwd or "/", word)) + "/" * (word[-1:] == "/")

    def change(
        self, kind: EffectKind, words: Sequence[str], *, is_recursive: bool = False
    ) -> Iterator[PathChange]:
        return (PathChange(kind, self.path(word), is_recursive) for word in words if word)


Changes = Iterator[PathChange]


def _remove(call: FileCall) -> Changes:
    options = ParsedArguments(call.arguments)
    is_recursive = options.has("-r -R --recursive")
    return call.change(EffectKind.DELETE, options.all_operands, is_recursive=is_recursive)


def _remove_recursively(call: FileCall) -> Changes:
    operands = ParsedArguments(call.arguments).all_operands
    return call.change(EffectKind.DELETE, operands, is_recursive=True)


def _every_operand(kind: EffectKind, value_options: str, call: FileCall) -> Changes:
    return call.change(kind, ParsedArguments(call.arguments, value_options).all_operands)


def _tee(call: FileCall) -> Changes:
    options = ParsedArguments(call.arguments)
    kind = EffectKind.EDIT if options.has("-a --append") else EffectKind.OVERWRITE
    return call.change(kind, options.all_operands)


def _dd(call: FileCall) -> Changes:
    kind = EffectKind.EDIT if "notrunc" in " ".join(call.arguments) else EffectKind.OVERWRITE
    return call.change(kind, [word[3:] for word in call.arguments if word.startswith("of=")])


def _chmod(call: FileCall) -> Changes:
    # The mode comes first, and may look like an option, as `-x` does.
    words = [word for word in call.arguments if not re.fullmatch(r"-[Rvcf]+|--.*", word)]
    return call.change(EffectKind.EDIT, words[1:])


def _sort(call: FileCall) -> Changes:
    options = ParsedArguments(call.arguments, "-o --output -k -t -S -T")
    for output in options.values("-o --output"):
        is_in_place = output in options.all_operands
        yield from call.change(EffectKind.EDIT if is_in_place else EffectKind.OVERWRITE, [output])


def _download(output_options: str, value_options: str, call: FileCall) -> Changes:
    """Yield the file that `curl` or `wget` is told to write. Either may also choose a name."""
    options = ParsedArguments(call.arguments, f"{output_options} {value_options}")
    outputs = options.values(output_options)
    chooses_name = options.has("-O --remote-name") or "-O" in output_options
    if call.cwd and chooses_name and not outputs:
        call.work_directories.append(call.cwd)
    return call.change(EffectKind.OVERWRITE, [word for word in outputs if word != "-"])


def _edit_in_place(script_options: str, other_value_options: str, call: FileCall) -> Changes:
    """Yield the files that `sed -i`, `perl -i` or `awk -i inplace` edits."""
    # What follows `-i` in the same word is the suffix of a backup. On macOS, it is the next word.
    words = [re.sub(r"^(-[a-hj-zE0-9]*i).+", r"\1", word) for word in call.arguments if word]
    options = ParsedArguments(words, f"{script_options} {other_value_options}")
    if options.has("-i --in-place"):
        files = options.all_operands[0 if options.has(script_options) else 1 :]
        yield from call.change(EffectKind.EDIT, files)
    elif call.cwd:
        call.work_directories.append(call.cwd)


def _destinations(call: FileCall, options: ParsedArguments) -> Iterator[tuple[str, str]]:
    """Yield each source of `cp`, `mv`, `ln` or `install`, with the word for its destination."""
    sources, folders = options.all_operands, options.values("-t --target-directory")
    if not folders and len(sources) < 2:
        return
    target = folders[-1] if folders else sources.pop()
    is_folder = not options.has("-T --no-target-directory") and (
        bool(folders)
        or len(sources) > 1
        or target.endswith("/")
        or (UNKNOWN not in (path := call.path(target)) and os.path.isdir(path))
    )
    for source in filter(None, sources):
        name = os.path.basename(source.rstrip("/"))
        yield source, os.path.join(target, name) if is_folder else target


def _replaced(call: FileCall, source: str, destination: str, *, keeps_old: bool) -> PathChange:
    """Return the change to a destination. In a folder, only what the source has is replaced."""
    origin, path = call.path(source).rstrip("/"), call.path(destination).rstrip("/") or "/"
    kind = EffectKind.EDIT if keeps_old else EffectKind.OVERWRITE
    if UNKNOWN in origin or not os.path.isdir(origin):
        return PathChange(kind, path)
    return PathChange(kind, path, True, lambda inner: os.path.lexists(origin + inner), origin)


def _copy(call: FileCall, value_options: str = "") -> Changes:
    options = ParsedArguments(call.arguments, f"-t --target-directory -S {value_options}")
    keeps_old = options.has("-n --no-clobber -i --interactive -b --backup")
    for source, destination in _destinations(call, options):
        yield _replaced(call, source, destination, keeps_old=keeps_old)


def _install(call: FileCall) -> Changes:
    return iter(()) if "-d" in call.arguments else _copy(call, "-m --mode -o --owner -g --group")


def _move(call: FileCall) -> Changes:
    options = ParsedArguments(call.arguments, "-t --target-directory -S")
    sources = [source for source, _ in _destinations(call, options)]
    yield from call.change(EffectKind.MOVE, sources, is_recursive=True)
    yield from _copy(call)


def _link(call: FileCall) -> Changes:
    options = ParsedArguments(call.arguments, "-t --target-directory -S")
    if len(options.all_operands) == 1 and not options.has("-t --target-directory"):
        options.operands, options.paths = [*options.all_operands, "."], None
    if options.has("-n --no-dereference") and os.path.islink(
        call.path("".join(options.all_operands[-1:])).replace(UNKNOWN, "")
    ):
        options.given.append(("-T", ""))
    kind = EffectKind.DELETE if options.has("-f --force") else EffectKind.EDIT
    return call.change(kind, [destination for _, destination in _destinations(call, options)])


def _rsync(call: FileCall) -> Changes:
    options = ParsedArguments(call.arguments, "-e --rsh -f --filter --exclude --include")
    if len(options.all_operands) < 2 or options.has("-n --dry-run --list-only"):
        return
    *sources, target = options.all_operands
    if options.has("--remove-source-files"):
        yield from call.change(EffectKind.MOVE, sources, is_recursive=True)
    if ":" in target.partition("/")[0]:
        return
    excluded = [pattern.strip("/") for pattern in options.values("--exclude")]
    deletes = any(name.startswith("--del") for name, _ in options.given)

    def is_included(inner: str) -> bool:
        return not any(matches_pattern(f"{inner}/", f"*/{pattern}/*") for pattern in excluded)

    for source in sources:
        origin, path = call.path(source), call.path(target)
        is_into_folder = UNKNOWN in origin + path or os.path.isdir(origin) or os.path.isdir(path)
        # A source that ends in a slash stands for its contents.
        destination = os.path.join(target, os.path.basename(source)) if is_into_folder else target
        change = _replaced(call, source, destination, keeps_old=options.has("--ignore-existing"))
        if deletes and not os.path.isfile(origin.replace(UNKNOWN, "")):
            yield replace(change, kind=EffectKind.DELETE, is_recursive=True, selects=is_included)
        elif (is_in_source := change.selects) is not None:
            yield replace(change, selects=partial(_both, is_in_source, is_included))
        else:
            yield change


def _both(one: Callable[[str], bool], other: Callable[[str], bool], inner: str) -> bool:
    return one(inner) and other(inner)


def _find(call: FileCall) -> Changes:
    find = FindCommand(call.arguments)
    commands = filter(None, find.commands)
    writes = any(not only_reads(os.path.basename(argv[0]), argv[1:]) for argv in commands)
    for folder in find.folders:
        path = call.path(folder)
        if writes and UNKNOWN not in path:
            call.work_directories.append(path)
        if find.deletes:
            selects = partial(_is_deleted_by, find, folder, path.rstrip("/"))
            yield PathChange(EffectKind.DELETE, path, True, selects)


def _is_deleted_by(find: FindCommand, folder: str, path: str, inner: str) -> bool:
    return find.would_delete(folder, path or "/", path + inner)


_RULES: dict[str, Callable[[FileCall], Changes]] = {
    ">": lambda call: call.change(EffectKind.OVERWRITE, call.arguments),
    ">>": lambda call: call.change(EffectKind.EDIT, call.arguments),
    **dict.fromkeys(("rm", "unlink"), _remove),
    **dict.fromkeys(("rimraf", "trash", "trash-put"), _remove_recursively),
    "shred": partial(_every_operand, EffectKind.DELETE, "-n -s"),
    "truncate": partial(_every_operand, EffectKind.OVERWRITE, "-s --size -r --reference"),
    "touch": partial(_every_operand, EffectKind.EDIT, "-d --date -r --reference -t"),
    "sed": partial(_edit_in_place, "-e --expression -f --file", "-l"),
    "perl": partial(_edit_in_place, "-e -E", "-I -M -m"),
    **dict.fromkeys(("awk", "gawk"), partial(_edit_in_place, "-f", "-i -v -F")),
    "curl": partial(_download, "-o --output", "-X -H -d -F -u -A -w -b -c -e -m -x -T"),
    "wget": partial(_download, "-O --output-document", "-o -P -U -T -t"),
    "tee": _tee,
    "dd": _dd,
    "chmod": _chmod,
    "sort": _sort,
    "cp": _copy,
    "install": _install,
    "mv": _move,
    "ln": _link,
    "rsync": _rsync,
    "find": _find,
}


def expanded_words(call: Call, budget: Budget) -> list[str]:
    """Return the call's words with their patterns expanded. This does blocking I/O."""
    patterns = {word for word in call.patterns if call.cwd or word[0] == "/"}
    return [
        each
        for word in call.argv
        for each in (word in patterns and expand_pattern(word, call.cwd or "/", budget)) or [word]
    ]


def path_changes(call: Call, budget: Budget) -> tuple[list[PathChange], list[str]]:
    """Return what the call would do to each path that it names, and where else it may write."""
    file_call = FileCall(expanded_words(call, budget)[1:], call.cwd)
    command = call.display_text
    changes = [
        replace(each, command=command)
        for each in _RULES[call.program](file_call)
        if not _is_device(each.path)
    ]
    return changes, file_call.work_directories


def _is_device(path: str) -> bool:
    return path.startswith("/dev/") and not path.startswith("/dev/shm/")
