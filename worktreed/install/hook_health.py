"""Says whether an agent that is started in a directory would run our hooks, and if not, why.

Only files are read, and no agent is started. Everything here does blocking I/O.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from worktreed.agents.catalog import HOOKS_BY_AGENT, HookEvent
from worktreed.base.errors import Failure
from worktreed.base.nested_values import value_at
from worktreed.git.discovery import top_level
from worktreed.install import codex_trust, gemini_trust
from worktreed.install.agent_hooks import has_worktree_hooks
from worktreed.install.hook_sources import (
    FoundHook,
    Source,
    hooks_in,
    last_setting,
    read_sources,
)

# Each agent maps to the settings that turn all of its hooks off, and the value that does so.
_OFF_SWITCHES = {
    "claude": [("disableAllHooks", True)],
    "codex": [("features.hooks", False), ("features.codex_hooks", False)],
    "gemini": [("hooksConfig.enabled", False)],
    "copilot": [("disableAllHooks", True)],
}
_WORDS_FOR_CODEX_TRUST = {
    "untrusted": "are not trusted yet",
    "modified": "have changed since they were trusted",
    "disabled": "are turned off",
}


@dataclass(frozen=True, slots=True)
class Problem:
    """One reason why some of our hooks do not run as they should."""

    detail: str
    fix: str


@dataclass(frozen=True, slots=True)
class HookHealth:
    """The state of our hooks for one agent."""

    # Each is `user`, `project` or `plugin`. There are none if the hooks are not installed.
    scopes: list[str]
    problems: list[Problem]


def health_of(name: str, directory: str) -> HookHealth:
    try:
        sources = read_sources(name, directory)
        hooks = hooks_in(sources)
        problems = list(_problems(name, directory, sources, hooks)) if hooks else []
    except (Failure, OSError) as error:
        fix = f"correct that file, then: worktreectl install {name}"
        return HookHealth([], [Problem(str(error), fix)])
    return HookHealth(list(dict.fromkeys(hook.source.scope for hook in hooks)), problems)


def _problems(
    name: str, directory: str, sources: list[Source], hooks: list[FoundHook]
) -> Iterator[Problem]:
    root = top_level(directory) or directory
    if name == "codex" and not codex_trust.trusts_project(root, sources):
        sources = [source for source in sources if source.scope == "user"]
        if not (hooks := hooks_in(sources)):
            detail = f"codex does not trust {root}, so it ignores the project's hooks"
            yield Problem(detail, "start codex there, and trust the folder")
            return
    # Copilot runs the files in its `hooks` folder even if the user's own settings turn hooks off.
    deciding = [each for each in sources if name != "copilot" or each.scope == "project"]
    for setting, off in _OFF_SWITCHES.get(name, ()):
        value, path = last_setting(deciding, *setting.split("."))
        if value is off:
            detail = f"{name} runs no hooks, because {setting} is {str(off).lower()} in {path}"
            yield Problem(detail, "remove that setting")
    if name == "codex":
        yield from _codex_problems(sources, hooks)
    if name == "gemini":
        yield from _gemini_problems(directory, sources, hooks)
    yield from _missing_programs(name, hooks)
    for events, consequence in (
        (HOOKS_BY_AGENT[name].work_events, "some work goes unseen"),
        (HOOKS_BY_AGENT[name].state_events, "the state of a session may be unknown"),
    ):
        if lacking := _lacking_events(events, hooks):
            detail = f"{name}'s hooks lack the events {', '.join(lacking)}, so {consequence}"
            yield Problem(detail, _how_to_update(name, hooks[0].source))
    if name == "claude" and {"plugin", "user"} <= {hook.source.scope for hook in hooks}:
        detail = "claude has the hooks from both the plugin and its settings, so each runs twice"
        yield Problem(detail, "uninstall the plugin, or run: worktreectl uninstall claude")


def _how_to_update(name: str, source: Source) -> str:
    if source.scope == "plugin":
        return "update the plugin, with /plugin in Claude Code"
    command = f"worktreectl install {name}"
    if has_worktree_hooks(name, source.settings):
        command += " --worktrees"
    if source.scope == "project":
        return f"correct {source.path}, or take the hooks out of it and run: {command}"
    return command


def _missing_programs(name: str, hooks: list[FoundHook]) -> Iterator[Problem]:
    for program, source in {hook.program: hook.source for hook in hooks}.items():
        # Only the agent can expand its own variables, and it knows where a relative path starts.
        if "$" in program or ("/" in program and not os.path.isabs(program)):
            continue
        if not shutil.which(program):
            is_path = os.path.isabs(program)
            why = "is missing or not executable" if is_path else "is not on PATH"
            fix = _how_to_update(name, source) if is_path else "put it on the agent's PATH"
            yield Problem(f"{name}'s hooks in {source.path} run {program}, which {why}", fix)


def lacks_prompt_hook(name: str, directory: str, env: Mapping[str, str]) -> bool:
    """Return whether an agent with this environment has our hooks, but none for its prompts."""
    try:
        hooks = hooks_in(read_sources(name, directory, env))
    except (Failure, OSError):
        return True
    return bool(hooks and _lacking_events(HOOKS_BY_AGENT[name].state_events[:1], hooks))


def _lacking_events(events: Iterable[HookEvent], hooks: list[FoundHook]) -> list[str]:
    lacking = []
    for event, tools in events:
        matchers = [hook.handler.matcher for hook in hooks if hook.handler.event == event]
        unmatched = [tool for tool in tools if not any(_matches(m, tool) for m in matchers)]
        if not matchers:
            lacking.append(event)
        elif unmatched:
            lacking.append(f"{event} for {'|'.join(unmatched)}")
    return list(dict.fromkeys(lacking))


def _matches(matcher: str | None, tool: str) -> bool:
    try:
        return not matcher or matcher == "*" or bool(re.fullmatch(matcher, tool))
    except re.error:
        return False


def _events_of(hooks: Iterable[FoundHook]) -> str:
    handlers = (hook.handler for hook in hooks)
    return ", ".join(h.event + (f" for {h.matcher}" if h.matcher else "") for h in handlers)


def _codex_problems(sources: list[Source], hooks: list[FoundHook]) -> Iterator[Problem]:
    for trust, words in _WORDS_FOR_CODEX_TRUST.items():
        if skipped := [hook for hook in hooks if codex_trust.trust_of(hook, sources) == trust]:
            which = "all of them" if len(skipped) == len(hooks) else _events_of(skipped)
            action = "turn them on" if trust == "disabled" else "trust them"
            yield Problem(
                f"codex skips hooks that {words}: {which}", f"run /hooks in codex, and {action}"
            )


def _gemini_problems(
    directory: str, sources: list[Source], hooks: list[FoundHook]
) -> Iterator[Problem]:
    if not gemini_trust.trusts_folder(directory, sources):
        detail = f"gemini does not trust {directory}, so it runs no hooks there"
        yield Problem(detail, "start gemini there, and trust the folder; /permissions changes that")
    for source in sources:
        names = value_at(source.settings, "hooksConfig", "disabled")
        if isinstance(names, list) and any(
            (hook.handler.fields.get("name") or hook.handler.command) in names for hook in hooks
        ):
            detail = f"gemini skips our hook, because hooksConfig.disabled in {source.path} has it"
            yield Problem(detail, "take it out of that list")
