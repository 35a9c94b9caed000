"""The programs that a shell command would run, and where. It runs none of them.

It follows the command's syntax tree as a shell would, taking every branch that it cannot rule out.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from worktreed.hooks.guard.shell import here_documents
from worktreed.hooks.guard.shell.budget import Budget, OverBudget
from worktreed.hooks.guard.shell.calls import (
    MAX_WORDS,
    TOO_MANY_WORDS,
    Call,
    Reading,
    moved_to,
    select_calls,
)
from worktreed.hooks.guard.shell.plain_commands import names_a_destructive_program, plain_calls
from worktreed.hooks.guard.shell.words import UNKNOWN, Expander, text_of
from worktreed.hooks.guard.shell.wrappers import unwrap

if TYPE_CHECKING:
    from tree_sitter import Node

_UNPARSED = "it does not parse"
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh")
# About the memory that one variable takes in a call's environment.
_VARIABLE_CHARS = 50
_MAKE_FOLDERS = ("mkdir", "cp", "mv", "tar", "unzip", "worktreectl")

# True and False are exit statuses that are certain.
Outcome = bool | None


class _Exit(Exception):
    pass


@dataclass(slots=True)
class _State:
    cwd: str | None
    variables: dict[str, str]
    # What the command itself has exported.
    exported: dict[str, str] = field(default_factory=dict)
    arguments: Sequence[str] = ()
    functions: dict[str, Node] = field(default_factory=dict)
    pushed: tuple[str | None, ...] = ()
    # Whether this point is sure to be reached.
    certain: bool = True

    def forked(self) -> _State:
        copies = dict(self.variables), dict(self.exported), dict(self.functions)
        return replace(self, variables=copies[0], exported=copies[1], functions=copies[2])

    def enter(self, cwd: str | None) -> None:
        self.variables |= {"OLDPWD": self.cwd or UNKNOWN, "PWD": cwd or UNKNOWN}
        self.cwd = cwd


@dataclass(frozen=True, slots=True)
class _Feed:
    """What reaches a command from its redirections or its pipe."""

    stdin: str | None = None
    # The grammar takes the arguments that follow a redirection for part of it.
    arguments: Sequence[str] = ()


def read_script(
    command: str, cwd: str | None, env: Mapping[str, str], arguments: Sequence[str], budget: Budget
) -> tuple[Reading, bool]:
    """Also whether the budget ran out. Whatever stops it, the plain commands are found. Blocks."""
    state, reader = _State(cwd, dict(env), arguments=arguments), _Reader(budget)
    state.variables["PWD"] = cwd or UNKNOWN
    state.variables.pop("OLDPWD", None)
    is_over_budget = False
    try:
        with contextlib.suppress(_Exit):
            reader.script(command, state)
        # Syntax that the parser does not know is no lapse where there was nothing to judge.
        gaps = reader.gaps
        if _UNPARSED in gaps and not names_a_destructive_program(command):
            gaps = [gap for gap in gaps if gap != _UNPARSED]
        return select_calls(reader.calls, gaps), False
    except OverBudget as over:
        gap, is_over_budget = str(over), True
    except (RecursionError, MemoryError):
        gap = "it is nested too deeply, or is too large"
    except UnicodeError:
        gap = "it is not valid text"
    except Exception as error:
        gap = f"its shell parser failed with {type(error).__name__}"
    followed = {(call.cwd, *call.argv) for call in reader.calls}
    plain = (call for call in plain_calls(command, cwd) if (call.cwd, *call.argv) not in followed)
    return select_calls([*reader.calls, *plain], [*reader.gaps, gap]), is_over_budget


class _Reader:
    def __init__(self, budget: Budget) -> None:
        self.calls: list[Call] = []
        self.gaps: list[str] = []
        self._budget = budget
        self._documents: list[here_documents.HereDocument] = []
        # What the last command prints, if that is known.
        self._printed: str | None = None

    def script(self, text: str, state: _State) -> Outcome:
        # An unknown part has to survive being parsed again, as an unknown.
        source = os.fsencode(text.replace(UNKNOWN, "${__unknown}"))
        root = here_documents.parse_lifting(source, self._documents, self._budget)
        if not root.has_error:
            return self._run(root, state)
        # A shell runs the lines before an error, and the grammar turns down a little that is valid.
        self.gaps.append(_UNPARSED)
        self.calls += plain_calls(text, state.cwd)
        return None

    def _inner_script(self, text: str, state: _State) -> Outcome:
        with contextlib.suppress(_Exit):
            return self.script(text, state)
        return None

    def _expander(self, state: _State) -> Expander:
        def substitute(node: Node) -> str:
            self._printed = None
            self._apart(node.named_children, state)
            is_simple = len(node.named_children) == 1 and node.type == "command_substitution"
            return self._printed if is_simple and self._printed is not None else UNKNOWN

        return Expander(state.variables, state.arguments, substitute, self._budget)

    def _apart(self, nodes: Sequence[Node], state: _State, feed: _Feed = _Feed()) -> None:
        """In a subshell."""
        with contextlib.suppress(_Exit):
            self._in_turn(nodes, state.forked(), feed)

    def _in_turn(self, nodes: Sequence[Node], state: _State, feed: _Feed) -> Outcome:
        outcome = None
        for node in nodes:
            if (after := node.next_sibling) and after.type == "&":
                with contextlib.suppress(_Exit):
                    self._run(node, state.forked())
            elif node.type != "comment":
                outcome = self._run(node, state, feed)
        return outcome

    def _perhaps(self, nodes: Sequence[Node], state: _State, feed: _Feed) -> None:
        was, state.certain = state.certain, False
        self._in_turn(nodes, state, feed)
        state.certain = was

    def _run(self, node: Node, state: _State, feed: _Feed = _Feed()) -> Outcome:
        self._budget.take_step()
        children = node.named_children
        match node.type:
            case "command":
                return self._command(node, state, feed)
            case "list":
                left, *right = children
                return self._then(self._run(left, state), node.children[1].type, right, state, feed)
            case "redirected_statement":
                return self._redirected(node, state, feed)
            case "pipeline":
                self._pipeline(children, state, feed)
            case "subshell" | "command_substitution" | "process_substitution":
                self._apart(children, state, feed)
            case "variable_assignment":
                self._assign(node, state, state.variables)
            case "declaration_command":
                self._declare(node, state)
            case "function_definition":
                state.functions[text_of(children[0])] = node.child_by_field_name("body") or node
            case "for_statement":
                self._loop(node, state)
            case "program" | "compound_statement":
                return self._in_turn(children, state, feed)
            case _:
                self._perhaps(children, state, _Feed())
        return None

    def _then(
        self, left: Outcome, operator: str, right: Sequence[Node], state: _State, feed: _Feed
    ) -> Outcome:
        if left is None:
            self._perhaps(right, state, feed)
            return None
        return self._in_turn(right, state, feed) if left == (operator == "&&") else left

    def _pipeline(self, stages: Sequence[Node], state: _State, feed: _Feed) -> None:
        stdin = feed.stdin
        for stage in stages:
            self._printed = None
            self._apart([stage], state, _Feed(stdin, feed.arguments if stage == stages[-1] else ()))
            stdin = self._printed

    def _redirected(self, node: Node, state: _State, feed: _Feed) -> Outcome:
        body = node.child_by_field_name("body")
        feed = self._fed(node.children_by_field_name("redirect"), state, feed)
        return self._run(body, state, feed) if body else None

    def _fed(self, redirects: Sequence[Node], state: _State, feed: _Feed) -> _Feed:
        expand, stdin, arguments = self._expander(state), feed.stdin, list(feed.arguments)
        for redirect in redirects:
            first, *rest = expand.words(redirect.children_by_field_name("destination")) or [""]
            arguments += rest
            if redirect.type == "herestring_redirect":
                stdin = expand.value(redirect.named_children[-1])
            elif first.startswith(here_documents.NAME):
                number = int(first.removeprefix(here_documents.NAME))
                for document in self._documents[number : number + 1]:
                    self._budget.expand(len(document.body))
                    body = (
                        None
                        if document.is_literal
                        else here_documents.expandable(document, self._budget)
                    )
                    stdin = expand.quoted(body, 0) if body else os.fsdecode(document.body)
        return _Feed(stdin, arguments)

    def _assign(self, node: Node, state: _State, into: dict[str, str]) -> str:
        name, value = text_of(node.children[0]), node.child_by_field_name("value")
        into[name] = self._expander(state).value(value) if value else ""
        if node.children[1].type != "=":
            into[name] = UNKNOWN
        if into is state.variables and name in state.exported:
            state.exported[name] = into[name]
        return name

    def _declare(self, node: Node, state: _State) -> None:
        for child in node.named_children:
            is_assignment = child.type == "variable_assignment"
            name = self._assign(child, state, state.variables) if is_assignment else text_of(child)
            if node.children[0].type == "export" and name in state.variables:
                state.exported[name] = state.variables[name]

    def _loop(self, node: Node, state: _State) -> None:
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        values: list[str] = []
        for word in self._expander(state).words(node.children_by_field_name("value")):
            is_pattern = state.cwd and "*" in word and UNKNOWN not in word
            values += _matches(word, state.cwd or "/", self._budget) if is_pattern else [word]
        for value in values or [UNKNOWN]:
            if variable and body:
                state.variables[text_of(variable)] = value
                self._perhaps([body], state, _Feed())

    def _command(self, node: Node, state: _State, feed: _Feed) -> Outcome:
        expand, env = self._expander(state), dict(state.exported)
        feed = self._fed(node.children_by_field_name("redirect"), state, feed)
        stdin = feed.stdin
        for child in node.named_children:
            if child.type == "variable_assignment":
                self._assign(child, state, env)
            elif child.type == "subshell":
                self._run(child, state)
        words = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        argv = [*expand.words(words), *feed.arguments]
        self._printed = None
        if argv and argv[0] in state.functions:
            return self._call_function(argv, state)
        if len(argv) > MAX_WORDS:
            argv = [*argv[:MAX_WORDS], UNKNOWN]
            self.gaps.append(TOO_MANY_WORDS)
        self._budget.expand(len(env) * _VARIABLE_CHARS)
        inner, cwd = unwrap(argv), state.cwd
        for directory in inner.directories:
            cwd = moved_to(cwd, directory)
        return (
            self._program(Call(inner.argv, cwd, env | inner.env), state, stdin)
            if inner.argv
            else None
        )

    def _call_function(self, argv: list[str], state: _State) -> Outcome:
        # Taken out meanwhile, so that one which calls itself ends.
        body, outer = state.functions.pop(argv[0]), state.arguments
        state.arguments = argv[1:]
        self._perhaps([body], state, _Feed())
        state.functions[argv[0]], state.arguments = body, outer
        return None

    def _program(self, call: Call, state: _State, stdin: str | None) -> Outcome:
        arguments = call.argv[1:]
        match call.program:
            case "cd" | "pushd" | "popd":
                return self._change_directory(call, state)
            case "true" | ":" | "false":
                return call.program != "false"
            case "exit" if state.certain:
                raise _Exit
            case "eval":
                return self._inner_script(" ".join(arguments), state)
            case "read":
                state.variables |= dict.fromkeys(arguments, UNKNOWN)
            case shell if shell in _SHELLS:
                self._shell(call, state, stdin)
            case _:
                self.calls.append(call)
                self._printed = _printed_by(call, stdin)
        return None

    def _shell(self, call: Call, outer: _State, stdin: str | None) -> None:
        letters, words = "", call.argv[1:]
        while words and words[0].startswith(("-", "+")):
            option, *words = words
            letters += "" if option.startswith("--") else option[1:]
            if option[:2] != "--" and option[-1] in "oO":
                words = words[1:]
        text, arguments = ("".join(words[:1]), words[2:]) if "c" in letters else (stdin, words)
        if text and "n" not in letters and ("c" in letters or "s" in letters or not words):
            state = _State(None, {**outer.variables, **call.env}, dict(call.env), arguments)
            state.enter(call.cwd)
            self._inner_script(text, state)

    def _change_directory(self, call: Call, state: _State) -> Outcome:
        operands = [word for word in call.argv[1:] if word == "-" or not word.startswith("-")]
        if call.program == "popd":
            if state.pushed:
                state.enter(state.pushed[-1])
                state.pushed = state.pushed[:-1]
            return None
        path = operands[0] if operands else state.variables.get("HOME", UNKNOWN)
        target = moved_to(
            state.cwd, state.variables.get("OLDPWD", UNKNOWN) if path == "-" else path
        )
        exists = os.path.isdir(target) if target else None
        if target and not exists and not any(_may_make(each, target) for each in self.calls):
            return False
        if call.program == "pushd":
            state.pushed += (state.cwd,)
        state.enter(target)
        return exists or None


def _matches(pattern: str, cwd: str, budget: Budget) -> list[str]:
    """As `glob`, which cannot be stopped while it lists folders that hold no match."""
    paths = [""]
    for position, part in enumerate(pattern.split("/")):
        folders, paths = [f"{path}/" if position else "" for path in paths], []
        for folder in folders:
            if not any(wildcard in part for wildcard in "*?["):
                paths.append(folder + part)
                continue
            with contextlib.suppress(OSError), os.scandir(os.path.join(cwd, folder)) as entries:
                for entry in entries:
                    budget.list_entry()
                    if fnmatchcase(entry.name, part) and (entry.name[0] != "." or part[0] == "."):
                        paths.append(folder + entry.name)
    is_checked = "*" in pattern.rpartition("/")[2]
    return sorted(p for p in paths if is_checked or os.path.lexists(os.path.join(cwd, p)))


def _may_make(call: Call, folder: str) -> bool:
    is_maker = call.program in _MAKE_FOLDERS or not {"clone", "worktree"}.isdisjoint(call.argv)
    return is_maker or any(os.path.basename(folder) in word for word in call.argv[1:])


def _printed_by(call: Call, stdin: str | None) -> str | None:
    match [call.program, *call.argv[1:]]:
        case ["echo", *words]:
            return " ".join(words)
        case ["cat"]:
            return stdin
        case ["pwd"]:
            return call.cwd
        case ["git", "rev-parse", "--show-toplevel"]:
            # Imported here, because it would triple the time that `reader_child` takes to start.
            from worktreed.git.discovery import top_level

            return call.cwd and top_level(call.cwd)
    return None
