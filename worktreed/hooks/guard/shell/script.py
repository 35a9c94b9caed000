"""This module works out which programs a shell command would run, and in which directories.

It runs none of them. It walks the command's syntax tree as a shell would, tracking the current
directory, variables and functions, and it takes every branch that it cannot rule out.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from worktreed.hooks.guard.shell import here_documents
from worktreed.hooks.guard.shell.budget import Budget, OverBudget
from worktreed.hooks.guard.shell.calls import (
    MAX_WORDS,
    TOO_MANY_WORDS,
    Call,
    Reading,
    directory_after_cd,
    select_calls,
)
from worktreed.hooks.guard.shell.outputs import equivalent_of_pipe, output_of, words_printed_by
from worktreed.hooks.guard.shell.patterns import Pattern, expand_pattern
from worktreed.hooks.guard.shell.plain_commands import names_a_destructive_program, plain_calls
from worktreed.hooks.guard.shell.programs import SHELLS
from worktreed.hooks.guard.shell.words import UNKNOWN, Expander, text_of
from worktreed.hooks.guard.shell.wrappers import unwrap

if TYPE_CHECKING:
    from tree_sitter import Node

_UNPARSED = "it does not parse"
# Each redirection that writes is recorded as a call of `>` or `>>`.
_PROGRAM_BY_REDIRECTION = {">": ">", ">|": ">", "&>": ">", ">&": ">", ">>": ">>", "&>>": ">>"}
# One variable takes about this much memory in a call's environment.
_VARIABLE_CHARS = 50
_FOLDER_CREATORS = ("mkdir", "cp", "mv", "tar", "unzip", "worktreectl")

# True means that a command is certain to succeed, False that it is certain to fail, and None that
# its exit status is unknown.
Succeeds = bool | None


class _Exit(Exception):
    """Raised when the shell or subshell that is being followed has certainly reached `exit`."""


@dataclass(slots=True)
class _State:
    """The state of the simulated shell at one point in the script."""

    cwd: str | None
    variables: dict[str, str]
    # The command itself has exported these variables.
    exported: dict[str, str] = field(default_factory=dict)
    arguments: Sequence[str] = ()
    functions: dict[str, Node] = field(default_factory=dict)
    # This is the directory stack of `pushd` and `popd`.
    directory_stack: tuple[str | None, ...] = ()
    # This is true if the script is sure to reach this point.
    is_certain: bool = True

    def forked(self) -> _State:
        copies = dict(self.variables), dict(self.exported), dict(self.functions)
        return replace(self, variables=copies[0], exported=copies[1], functions=copies[2])

    def enter(self, cwd: str | None) -> None:
        self.variables |= {"OLDPWD": self.cwd or UNKNOWN, "PWD": cwd or UNKNOWN}
        self.cwd = cwd


@dataclass(frozen=True, slots=True)
class _Inputs:
    """What a command receives from its redirections or its pipe."""

    stdin: str | None = None
    # The grammar treats the arguments that follow a redirection as part of that redirection, so
    # they reach the command through this field.
    arguments: Sequence[str] = ()
    # The grammar puts these redirections after a whole list or pipeline, but they belong to its
    # last command.
    redirects: Sequence[Node] = ()
    # This call writes to the command's stdin.
    piped_from: Call | None = None


def read_script(
    command: str, cwd: str | None, env: Mapping[str, str], arguments: Sequence[str], budget: Budget
) -> tuple[Reading, bool]:
    """Return the calls that the command would make, and whether the budget ran out.

    Whatever stops the reading, the commands that `plain_commands.py` can find are still returned.
    This function does blocking I/O.
    """
    state, reader = _State(cwd, dict(env), arguments=arguments), _Reader(budget)
    state.variables["PWD"] = cwd or UNKNOWN
    state.variables.pop("OLDPWD", None)
    is_over_budget = False
    try:
        with contextlib.suppress(_Exit):
            reader.script(command, state)
        # Syntax that the parser does not know is not worth a warning if the command names no
        # program that the guard would judge.
        gaps = reader.gaps
        if _UNPARSED in gaps and not names_a_destructive_program(command):
            gaps = [gap for gap in gaps if gap != _UNPARSED]
            reader.calls.append(Call([UNKNOWN], cwd, {}))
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
    """A reader walks syntax trees, and collects the calls that it finds and the gaps it leaves."""

    def __init__(self, budget: Budget) -> None:
        self.calls: list[Call] = []
        self.gaps: list[str] = []
        self._budget = budget
        self._documents: list[here_documents.HereDocument] = []
        # This is the output of the last command, or None if that output is unknown.
        self._last_output: str | None = None

    def script(self, text: str, state: _State) -> Succeeds:
        # Write each unknown part as an unset variable, so that it is still unknown after parsing.
        source = os.fsencode(text.replace(UNKNOWN, "${__unknown}"))
        root = here_documents.parse_and_extract(source, self._documents, self._budget)
        if not root.has_error:
            return self._run(root, state)
        # Search the text anyway: a shell runs the lines before a syntax error, and the grammar
        # rejects a few valid constructs.
        self.gaps.append(_UNPARSED)
        self.calls += plain_calls(text, state.cwd)
        return None

    def _inner_script(self, text: str, state: _State) -> Succeeds:
        with contextlib.suppress(_Exit):
            return self.script(text, state)
        return None

    def _expander(self, state: _State) -> Expander:
        def substitute(node: Node) -> str:
            self._last_output = None
            self._run_in_subshell(node.named_children, state)
            is_simple = len(node.named_children) == 1 and node.type == "command_substitution"
            return self._last_output if is_simple and self._last_output is not None else UNKNOWN

        return Expander(state.variables, state.arguments, substitute, self._budget)

    def _run_in_subshell(
        self, nodes: Sequence[Node], state: _State, inputs: _Inputs = _Inputs()
    ) -> None:
        """Follow the nodes on a copy of the state, so that their changes do not outlast them."""
        with contextlib.suppress(_Exit):
            self._run_in_sequence(nodes, state.forked(), inputs)

    def _run_in_sequence(self, nodes: Sequence[Node], state: _State, inputs: _Inputs) -> Succeeds:
        succeeds = None
        for node in nodes:
            if (after := node.next_sibling) and after.type == "&":
                with contextlib.suppress(_Exit):
                    self._run(node, state.forked())
            elif node.type != "comment":
                succeeds = self._run(node, state, inputs)
        return succeeds

    def _run_conditionally(self, nodes: Sequence[Node], state: _State, inputs: _Inputs) -> None:
        """Follow nodes that may or may not run, so that an `exit` among them ends nothing."""
        was_certain, state.is_certain = state.is_certain, False
        self._run_in_sequence(nodes, state, inputs)
        state.is_certain = was_certain

    def _run(self, node: Node, state: _State, inputs: _Inputs = _Inputs()) -> Succeeds:
        self._budget.take_step()
        children = node.named_children
        if inputs.redirects and node.type not in ("list", "pipeline"):
            inputs = self._apply_redirects(inputs.redirects, state, inputs)
        match node.type:
            case "command":
                return self._command(node, state, inputs)
            case "list":
                left, *right = children
                return self._run_and_or(
                    self._run(left, state), node.children[1].type, right, state, inputs
                )
            case "redirected_statement":
                return self._redirected(node, state, inputs)
            case "pipeline":
                self._pipeline(children, state, inputs)
            case "subshell" | "command_substitution" | "process_substitution":
                self._run_in_subshell(children, state, inputs)
            case "variable_assignment":
                self._assign(node, state, state.variables)
            case "declaration_command":
                self._declare(node, state)
            case "function_definition":
                state.functions[text_of(children[0])] = node.child_by_field_name("body") or node
            case "for_statement":
                self._loop(node, state)
            case "program" | "compound_statement":
                return self._run_in_sequence(children, state, inputs)
            case _:
                self._run_conditionally(children, state, _Inputs())
        return None

    def _run_and_or(
        self, left: Succeeds, operator: str, right: Sequence[Node], state: _State, inputs: _Inputs
    ) -> Succeeds:
        """Follow the right side of `&&` or `||`, unless the left side's result rules it out."""
        if left is None:
            self._run_conditionally(right, state, inputs)
            return None
        return self._run_in_sequence(right, state, inputs) if left == (operator == "&&") else left

    def _pipeline(self, stages: Sequence[Node], state: _State, inputs: _Inputs) -> None:
        piped = _Inputs(inputs.stdin)
        for stage in stages:
            self._last_output, calls_before = None, len(self.calls)
            if stage == stages[-1]:
                piped = replace(piped, arguments=inputs.arguments, redirects=inputs.redirects)
            self._run_in_subshell([stage], state, piped)
            is_one_call = len(self.calls) == calls_before + 1
            piped = _Inputs(self._last_output, piped_from=self.calls[-1] if is_one_call else None)

    def _redirected(self, node: Node, state: _State, inputs: _Inputs) -> Succeeds:
        redirects = node.children_by_field_name("redirect")
        if body := node.child_by_field_name("body"):
            return self._run(body, state, replace(inputs, redirects=redirects))
        self._apply_redirects(redirects or node.named_children, state, inputs)
        return None

    def _apply_redirects(
        self, redirects: Sequence[Node], state: _State, inputs: _Inputs
    ) -> _Inputs:
        """Return `inputs` with the stdin and the arguments that the redirections add.

        Each file that they write is recorded.
        """
        expand, stdin, arguments = self._expander(state), inputs.stdin, list(inputs.arguments)
        for redirect in redirects:
            first, *rest = expand.words(redirect.children_by_field_name("destination")) or [""]
            arguments += rest
            operator = next((part.type for part in redirect.children if not part.is_named), "")
            is_descriptor = operator == ">&" and (first.isdecimal() or first == "-")
            is_file = first not in ("", "/dev/null", "/dev/stderr") and not is_descriptor
            if is_file and (program := _PROGRAM_BY_REDIRECTION.get(operator)):
                self.calls.append(Call([program, first], state.cwd, {}))
            if redirect.type == "herestring_redirect":
                stdin = expand.value(redirect.named_children[-1])
            elif first.startswith(here_documents.PLACEHOLDER_PREFIX):
                number = int(first.removeprefix(here_documents.PLACEHOLDER_PREFIX))
                for document in self._documents[number : number + 1]:
                    self._budget.expand(len(document.body))
                    body = (
                        None
                        if document.is_literal
                        else here_documents.parse_body(document, self._budget)
                    )
                    stdin = expand.quoted(body, 0) if body else os.fsdecode(document.body)
        return _Inputs(stdin, arguments, piped_from=inputs.piped_from)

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
            if state.cwd and type(word) is Pattern:
                values += expand_pattern(word, state.cwd, self._budget) or [str(word)]
            else:
                values.append(word)
        for value in values or [UNKNOWN]:
            if variable and body:
                state.variables[text_of(variable)] = value
                self._run_conditionally([body], state, _Inputs())

    def _command(self, node: Node, state: _State, inputs: _Inputs) -> Succeeds:
        expand, env = self._expander(state), dict(state.exported)
        inputs = self._apply_redirects(node.children_by_field_name("redirect"), state, inputs)
        stdin = inputs.stdin
        for child in node.named_children:
            if child.type == "variable_assignment":
                self._assign(child, state, env)
            elif child.type == "subshell":
                self._run(child, state)
        words = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        argv = [*expand.words(words), *inputs.arguments]
        self._last_output = None
        if argv and argv[0] in state.functions:
            return self._call_function(argv, state)
        if len(argv) > MAX_WORDS:
            argv = [*argv[:MAX_WORDS], UNKNOWN]
            self.gaps.append(TOO_MANY_WORDS)
        self._budget.expand(len(env) * _VARIABLE_CHARS)
        source = inputs.piped_from
        inner, cwd = unwrap(argv, words_printed_by(source) if source else None), state.cwd
        if source and (whole := equivalent_of_pipe(source, inner.argv, inner.has_unknown_input)):
            inner.argv = whole
        for directory in inner.directories:
            cwd = directory_after_cd(cwd, directory)
        return (
            self._program(Call(inner.argv, cwd, env | inner.env), state, stdin)
            if inner.argv
            else None
        )

    def _call_function(self, argv: list[str], state: _State) -> Succeeds:
        # Remove the function while its body is followed, so that a recursive function ends.
        body, outer = state.functions.pop(argv[0]), state.arguments
        state.arguments = argv[1:]
        self._run_conditionally([body], state, _Inputs())
        state.functions[argv[0]], state.arguments = body, outer
        return None

    def _program(self, call: Call, state: _State, stdin: str | None) -> Succeeds:
        arguments = call.argv[1:]
        match call.program:
            case "cd" | "pushd" | "popd":
                return self._change_directory(call, state)
            case "wcd":
                # This is worktreed's own shell function. Where it leads, only the repository knows.
                self.calls.append(Call(["worktreectl", "switch", *arguments], call.cwd, call.env))
                state.enter(None)
            case "true" | ":" | "false":
                return call.program != "false"
            case "exit" if state.is_certain:
                raise _Exit
            case "eval":
                return self._inner_script(" ".join(arguments), state)
            case "trap" if len(arguments) > 1 and not arguments[0].startswith("-"):
                self._inner_script(arguments[0], state.forked())
            case "read":
                state.variables |= dict.fromkeys(arguments, UNKNOWN)
            case shell if shell in SHELLS:
                self._shell(call, state, stdin)
            case _:
                self.calls.append(call)
                self._last_output = output_of(call, stdin)
        return None

    def _shell(self, call: Call, outer: _State, stdin: str | None) -> None:
        """Follow the script that a nested shell is given with `-c` or on its stdin."""
        short_options, words = "", call.argv[1:]
        while words and words[0].startswith(("-", "+")):
            option, *words = words
            short_options += "" if option.startswith("--") else option[1:]
            if option[:2] != "--" and option[-1] in "oO":
                words = words[1:]
        text, arguments = (
            ("".join(words[:1]), words[2:]) if "c" in short_options else (stdin, words)
        )
        if (
            text
            and "n" not in short_options
            and ("c" in short_options or "s" in short_options or not words)
        ):
            state = _State(None, {**outer.variables, **call.env}, dict(call.env), arguments)
            state.enter(call.cwd)
            self._inner_script(text, state)
        elif "n" not in short_options:
            self.calls.append(call)

    def _change_directory(self, call: Call, state: _State) -> Succeeds:
        operands = [word for word in call.argv[1:] if word == "-" or not word.startswith("-")]
        if call.program == "popd":
            if state.directory_stack:
                state.enter(state.directory_stack[-1])
                state.directory_stack = state.directory_stack[:-1]
            return None
        path = operands[0] if operands else state.variables.get("HOME", UNKNOWN)
        target = directory_after_cd(
            state.cwd, state.variables.get("OLDPWD", UNKNOWN) if path == "-" else path
        )
        exists = os.path.isdir(target) if target else None
        if target and not exists and not any(_may_create(each, target) for each in self.calls):
            return False
        if call.program == "pushd":
            state.directory_stack += (state.cwd,)
        state.enter(target)
        return exists or None


def _may_create(call: Call, folder: str) -> bool:
    """Return whether an earlier call may have created the folder."""
    is_maker = call.program in _FOLDER_CREATORS or not {"clone", "worktree"}.isdisjoint(call.argv)
    return is_maker or any(os.path.basename(folder) in word for word in call.argv[1:])
