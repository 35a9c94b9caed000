"""The coding agents that worktreed knows, with one entry for each.

To add an agent, add an entry to `KNOWN_AGENTS`. If its hooks need answers in a new shape, also add
one function to `hooks/formats.py`.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

HookFormat = Literal["claude", "codex", "gemini", "cursor", "copilot"]
# An event, and the tools for which we want it. No tools means every occurrence of the event.
HookEvent = tuple[str, tuple[str, ...]]


@dataclass(frozen=True, slots=True, kw_only=True)
class HookSupport:
    """Where an agent's hooks are installed, and how they are answered."""

    # The word after `worktreectl install` and `worktreectl hook`.
    name: str
    format: HookFormat
    # The folder of the agent's settings, counted from the home directory.
    folder: str
    # The environment variable that moves that folder, if the agent has one.
    folder_variable: str = ""
    # The environment variable that the agent takes as the home directory, if it has one.
    home_variable: str = ""
    settings_file: str
    # What the agent accepts in that file besides plain JSON.
    accepts_comments: bool = False
    accepts_byte_order_mark: bool = False
    # Whether the file must say which version of its format it has.
    has_version_field: bool = False
    # The events that we listen to. Each becomes one entry in the settings. To listen to more tools,
    # add an element: changing one would make Codex skip that hook until it is trusted again.
    work_events: tuple[HookEvent, ...]
    # We also listen to these, which tell only the state of a session. The first reports a prompt.
    state_events: tuple[HookEvent, ...]
    # The event that comes before a shell command runs.
    shell_event: str
    # The agent shows its model the text with which a hook answers one of these events.
    notice_events: tuple[str, ...] = ()
    # Whether the id of a session can change midway, so that only its transcript identifies it.
    has_unstable_session_id: bool = False
    # Whether a window sends no event at all until it is given a prompt.
    is_silent_until_prompt: bool = False
    # How long the agent waits for our hook, in the agent's own unit.
    timeout: int = 10
    # Whether the file lists bare commands, without matchers or timeouts.
    lists_bare_commands: bool = False
    # Whether the agent runs a hook only while it is at the position where the user trusted it.
    trusts_by_position: bool = False
    # Whether the agent can hand the creation and removal of its worktrees over to a hook.
    has_worktree_events: bool = False
    # Whether our skills are installed beside its settings.
    takes_skills: bool = False
    # What `install` tells the user when it is done.
    note_after_install: str = ""

    @property
    def events(self) -> tuple[HookEvent, ...]:
        return (*self.work_events, *self.state_events)

    def settings_folder(self, env: Mapping[str, str]) -> str:
        """Return the folder of the user's settings, for an agent that has this environment."""
        home = env.get(self.home_variable) or env.get("HOME") or os.path.expanduser("~")
        return os.path.abspath(env.get(self.folder_variable) or f"{home}/{self.folder}")


@dataclass(frozen=True, slots=True)
class AgentKind:
    """One agent program: how to recognise its processes, and how to hook into it."""

    name: str
    # A process matches if its executable, first word or script has one of these base names.
    programs: tuple[str, ...] = ()
    # A process also matches if one of these is part of the path of its executable or script.
    installed_in: tuple[str, ...] = ()
    # For a name that is too common to mean an agent unless one of these interpreters runs it.
    only_under: tuple[str, ...] = ()
    # A process with one of these subcommands is only a helper, and is not at work in its folder. A
    # helper may still run the hooks and commands of sessions.
    helper_subcommands: tuple[str, ...] = ()
    # The agent also runs its own executable under these names, as tools that are not the agent.
    tool_names: tuple[str, ...] = ()
    # These separate programs serve the agent, and a daemon keeps them after their session's end.
    helper_programs: tuple[str, ...] = ()
    # A helper with this option runs the sessions of all of the agent's windows, and outlives them.
    shared_daemon_option: str = ""
    # With one of these options, the agent works in the folder that follows and not in its own.
    directory_options: tuple[str, ...] = ()
    # The agent gives its commands the id of their session, or of their subagent, in this variable.
    session_variable: str = ""
    # Whether it starts as a script that runs the real program. The two count as one agent.
    has_launcher: bool = False
    hooks: HookSupport | None = field(default=None, compare=False)


def _always(*events: str) -> tuple[HookEvent, ...]:
    return tuple((event, ()) for event in events)


_SESSION_EVENTS = _always("SessionStart", "SessionEnd", "SubagentStart", "SubagentStop")
_CLAUDE_EDIT_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")

KNOWN_AGENTS = (
    AgentKind(
        "claude",
        programs=("claude",),
        installed_in=("claude/versions", "@anthropic-ai/claude-code"),
        helper_subcommands=("daemon", "bg-pty-host", "bg-spare", "mcp"),
        tool_names=("rg", "ugrep", "bfs"),
        session_variable="CLAUDE_CODE_SESSION_ID",
        hooks=HookSupport(
            name="claude",
            format="claude",
            folder=".claude",
            folder_variable="CLAUDE_CONFIG_DIR",
            settings_file="settings.json",
            work_events=(
                *_SESSION_EVENTS,
                ("PreToolUse", ("Bash",)),
                ("PreToolUse", _CLAUDE_EDIT_TOOLS),
                ("PostToolUse", ("Bash", *_CLAUDE_EDIT_TOOLS)),
                ("PostToolUseFailure", ("Bash", *_CLAUDE_EDIT_TOOLS)),
            ),
            state_events=(
                *_always("UserPromptSubmit", "PermissionRequest", "Stop", "StopFailure"),
                ("PostToolUse", ("AskUserQuestion", "ExitPlanMode", "Web.*", "mcp__.*")),
            ),
            shell_event="PreToolUse",
            notice_events=("UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure"),
            accepts_byte_order_mark=True,
            has_worktree_events=True,
            takes_skills=True,
            note_after_install="Sessions that start from now on have the hooks.",
        ),
    ),
    AgentKind(
        "codex",
        programs=("codex",),
        helper_subcommands=("app-server", "mcp-server"),
        tool_names=("codex-linux-sandbox", "codex-execve-wrapper", "apply_patch", "applypatch"),
        helper_programs=("codex-code-mode-host",),
        shared_daemon_option="--managed-daemon",
        directory_options=("-C", "--cd"),
        session_variable="CODEX_THREAD_ID",
        has_launcher=True,
        hooks=HookSupport(
            name="codex",
            format="codex",
            folder=".codex",
            folder_variable="CODEX_HOME",
            settings_file="hooks.json",
            work_events=(
                *_SESSION_EVENTS,
                ("PreToolUse", ("Bash",)),
                ("PreToolUse", ("apply_patch",)),
                ("PostToolUse", ("Bash", "apply_patch")),
            ),
            state_events=(
                *_always("UserPromptSubmit", "PermissionRequest", "Stop", "Interrupt"),
                ("PreToolUse", ("request_user_input",)),
                ("PostToolUse", ("request_user_input", "mcp__.*")),
            ),
            trusts_by_position=True,
            is_silent_until_prompt=True,
            shell_event="PreToolUse",
            notice_events=("UserPromptSubmit", "PostToolUse"),
            note_after_install="Codex skips hooks until you trust them: run /hooks in it.",
        ),
    ),
    AgentKind(
        "gemini",
        programs=("gemini",),
        installed_in=("@google/gemini-cli",),
        has_launcher=True,
        hooks=HookSupport(
            name="gemini",
            format="gemini",
            folder=".gemini",
            home_variable="GEMINI_CLI_HOME",
            settings_file="settings.json",
            work_events=(
                *_always("SessionStart", "SessionEnd"),
                ("BeforeTool", ("run_shell_command",)),
                ("BeforeTool", ("write_file", "replace")),
                ("AfterTool", ("run_shell_command", "write_file", "replace")),
            ),
            state_events=_always("BeforeAgent", "Notification", "AfterAgent"),
            shell_event="BeforeTool",
            notice_events=("BeforeAgent", "AfterTool"),
            has_unstable_session_id=True,
            timeout=10_000,
            accepts_comments=True,
            note_after_install="Gemini CLI runs hooks only in folders that you have trusted.",
        ),
    ),
    AgentKind(
        "cursor-agent",
        programs=("cursor-agent",),
        installed_in=("cursor-agent/versions",),
        hooks=HookSupport(
            name="cursor",
            format="cursor",
            folder=".cursor",
            settings_file="hooks.json",
            work_events=_always(
                "sessionStart",
                "sessionEnd",
                "beforeShellExecution",
                "afterShellExecution",
                "afterFileEdit",
            ),
            state_events=_always("beforeSubmitPrompt", "stop"),
            shell_event="beforeShellExecution",
            notice_events=("beforeShellExecution",),
            lists_bare_commands=True,
            has_version_field=True,
            # Cursor has not been run, so nothing is refused on its behalf.
            accepts_comments=True,
            accepts_byte_order_mark=True,
        ),
    ),
    AgentKind("aider", programs=("aider",)),
    AgentKind("opencode", programs=("opencode",), installed_in=("opencode-ai",), has_launcher=True),
    AgentKind("goose", programs=("goose",)),
    AgentKind("amp", programs=("amp",), installed_in=("@sourcegraph/amp",)),
    AgentKind(
        "copilot",
        programs=("copilot",),
        installed_in=("@github/copilot/npm-loader.js",),
        session_variable="COPILOT_AGENT_SESSION_ID",
        has_launcher=True,
        hooks=HookSupport(
            name="copilot",
            format="copilot",
            folder=".copilot",
            folder_variable="COPILOT_HOME",
            settings_file="hooks/worktreed.json",
            has_version_field=True,
            # With events and tools under Claude Code's names, Copilot sends Claude Code's format.
            # SubagentStart is the exception, so a subagent is known from its first tool call.
            work_events=(
                *_always("SessionStart", "SessionEnd", "SubagentStop"),
                ("PreToolUse", ("Bash", "Write", "Edit")),
                ("PostToolUse", ("Bash", "Write", "Edit")),
                ("PostToolUseFailure", ("Bash", "Write", "Edit")),
            ),
            state_events=(
                *_always("UserPromptSubmit", "Notification", "Stop"),
                ("PreToolUse", ("AskUserQuestion",)),
                ("PostToolUse", ("AskUserQuestion",)),
                ("PostToolUseFailure", ("AskUserQuestion",)),
            ),
            shell_event="PreToolUse",
            notice_events=("UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure"),
            is_silent_until_prompt=True,
            note_after_install="Sessions that start from now on have the hooks.",
        ),
    ),
    AgentKind(
        "pi",
        programs=("pi",),
        installed_in=("pi-coding-agent/dist/cli.js",),
        only_under=("node", "bun"),
    ),
)

KIND_BY_HOOK_NAME = {kind.hooks.name: kind for kind in KNOWN_AGENTS if kind.hooks}
HOOKS_BY_AGENT = {kind.hooks.name: kind.hooks for kind in KNOWN_AGENTS if kind.hooks}
