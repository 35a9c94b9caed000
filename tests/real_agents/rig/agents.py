"""How each real agent is set up and started, and the tools with which it does a script's steps."""

import json
import shlex

from tests.real_agents.rig.steps import Edit, Question, Shell, Subagent, Tool, Write
from tests.support.sandbox import write

_KEY = "dummy"
_QUESTION = {
    "header": "Colour",
    "question": "Which colour?",
    "options": [{"label": each, "description": each} for each in ("red", "blue")],
}


def update_json(path, settings):
    """Set these top-level keys, and keep the others."""
    before = json.loads(path.read_text()) if path.exists() else {}
    write(path, json.dumps(before | settings, indent=2))


def _after_cd(step):
    return f"cd {shlex.quote(str(step.cwd))} && {step.command}" if step.cwd else step.command


class Agent:
    # These options let the agent use its tools without asking.
    permissions = ()
    # With these options instead, and after `turn_on_asking`, it asks before a command.
    asking_permissions = ()
    # One of these comes just before the prompt, on the command line.
    headless_prompt = ("-p",)
    terminal_prompt = ()
    # If this is set, the first prompt on a terminal is instead typed, once this text is shown.
    shown_when_ready = ""
    quit_command = "/quit"
    # The agent shows this when it asks about a command.
    shown_when_asking = ""
    last_steps_of_subagent = ()

    def __init__(self, home):
        self._home = home

    def turn_on_asking(self):
        """Change the settings that keep the agent from asking for permissions or answers."""


class Claude(Agent):
    permissions = (
        *("--allowedTools", "Bash,Write,Edit,NotebookEdit,Read,Agent,Skill"),
        *("--permission-mode", "default"),
    )
    asking_permissions = ("--permission-mode", "default")
    shown_when_asking = "proceed?"
    quit_command = "/exit"

    def set_up(self, url):
        first_run = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [_KEY]}}
        update_json(self._home / ".claude.json", first_run)
        (self._home / ".claude").mkdir()
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": _KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def trust_folder(self, folder):
        path = self._home / ".claude.json"
        projects = json.loads(path.read_text()).get("projects", {})
        if str(folder) not in projects:
            trusted = {str(folder): {"hasTrustDialogAccepted": True}}
            update_json(path, {"projects": projects | trusted})

    def turn_on_sandbox(self, **settings):
        sandbox = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}
        update_json(self._home / ".claude/settings.json", {"sandbox": sandbox | settings})

    def calls_for(self, step, cwd):
        match step:
            case Shell():
                return [Tool("Bash", {"command": _after_cd(step)})]
            case Write(path, text):
                return [Tool("Write", {"file_path": str(cwd / path), "content": text})]
            case Edit(path, old, new):
                # Claude refuses to edit a file that it has not read.
                file = {"file_path": str(cwd / path)}
                change = {"old_string": old, "new_string": new}
                return [Tool("Read", file), Tool("Edit", file | change)]
            case Question():
                return [
                    Tool("AskUserQuestion", {"questions": [_QUESTION | {"multiSelect": False}]})
                ]
            case Subagent():
                task = {"description": "a task", "prompt": step.script.prompt}
                task |= {"subagent_type": "general-purpose", "run_in_background": not step.waits}
                return [Tool("Agent", task | step.arguments)]


class Codex(Agent):
    headless_prompt = ("exec",)
    shown_when_asking = "Would you like to run"
    _NO_SANDBOX = 'sandbox_mode = "danger-full-access"\n'

    @property
    def config_file(self):
        return self._home / ".codex/config.toml"

    def set_up(self, url):
        write(
            self.config_file,
            f'model = "gpt-6-sol"\nmodel_provider = "mock"\n{self._NO_SANDBOX}'
            'approval_policy = "never"\ncheck_for_update_on_startup = false\n'
            "[analytics]\nenabled = false\n"
            f'[model_providers.mock]\nname = "mock"\nbase_url = "{url}/v1"\n'
            'env_key = "MOCK_API_KEY"\nwire_api = "responses"\n',
        )
        return {"MOCK_API_KEY": _KEY}

    def add_table(self, header, lines):
        if header not in (config := self.config_file.read_text()):
            self.config_file.write_text(f"{config}{header}\n{lines}\n")

    def trust_folder(self, folder):
        self.add_table(f'[projects."{folder}"]', 'trust_level = "trusted"')

    def turn_on_asking(self):
        config = self.config_file.read_text().replace('"never"', '"on-request"')
        write(self.config_file, config.replace("danger-full-access", "workspace-write"))
        self.add_table("[features]", "default_mode_request_user_input = true")

    def turn_on_sandbox(self, **settings):
        config = self.config_file.read_text()
        write(
            self.config_file, config.replace(self._NO_SANDBOX, 'sandbox_mode = "workspace-write"\n')
        )
        # The test's home is under /tmp, and must be read-only in the sandbox as a real home is.
        settings = {"exclude_slash_tmp": True, **settings}
        lines = (f"{name} = {json.dumps(value)}" for name, value in settings.items())
        self.add_table("[sandbox_workspace_write]", "\n".join(lines))

    def calls_for(self, step, cwd):
        match step:
            case Shell(command, directory):
                arguments = {"cmd": command, "yield_time_ms": 30_000}
                arguments |= {"workdir": str(directory)} if directory else {}
                if step.needs_permission:
                    arguments |= {"sandbox_permissions": "require_escalated", "justification": "?"}
                return [self._through_javascript("exec_command", arguments)]
            case Question():
                return [Tool("request_user_input", {"questions": [_QUESTION | {"id": "colour"}]})]
            case Write(path, text):
                return [self._patch(f"Add File: {cwd / path}", {"+": text})]
            case Edit(path, old, new):
                return [self._patch(f"Update File: {cwd / path}\n@@", {"-": old, "+": new})]
            case Subagent():
                name = step.script.prompt.lower().replace("-", "_")
                task = {"task_name": name, "message": step.script.prompt, "fork_turns": "none"}
                spawn = Tool("collaboration.spawn_agent", task | step.arguments)
                wait = Tool("collaboration.wait_agent", {"timeout_ms": 600_000})
                return [spawn, wait] if step.waits else [spawn]

    def _patch(self, header, text_by_sign):
        lines = [sign + line for sign, text in text_by_sign.items() for line in text.splitlines()]
        patch = "\n".join(["*** Begin Patch", f"*** {header}", *lines, "*** End Patch\n"])
        return self._through_javascript("apply_patch", patch)

    def _through_javascript(self, name, arguments):
        """Codex offers its current models these tools only as functions in a script."""
        patient = '// @exec: {"yield_time_ms": 120000}'
        return Tool("exec", f"{patient}\ntext(await tools.{name}({json.dumps(arguments)}))")


class Gemini(Agent):
    permissions = ("--approval-mode", "yolo")
    shown_when_asking = "Allow execution"
    # Gemini submits a prompt from its command line while its SessionStart hooks still run. On a
    # busy machine, it has then been seen to stay idle.
    shown_when_ready = "Type your message"
    last_steps_of_subagent = (Tool("complete_task", {"result": {"response": "done"}}),)

    def set_up(self, url):
        settings = {
            "model": {"name": "gemini-2.5-pro"},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        update_json(self._home / ".gemini/settings.json", settings)
        return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": _KEY}

    def trust_folder(self, folder):
        update_json(self._home / ".gemini/trustedFolders.json", {str(folder): "TRUST_FOLDER"})

    def calls_for(self, step, cwd):
        match step:
            case Shell(command, directory):
                where = {"dir_path": str(directory)} if directory else {}
                return [Tool("run_shell_command", {"command": command, **where})]
            case Write(path, text):
                return [Tool("write_file", {"file_path": str(cwd / path), "content": text})]
            case Edit(path, old, new):
                change = {"instruction": "Edit it.", "old_string": old, "new_string": new}
                return [Tool("replace", {"file_path": str(cwd / path), **change})]
            case Question():
                return [Tool("ask_user", {"questions": [_QUESTION | {"type": "choice"}]})]
            case Subagent():
                task = {"agent_name": "generalist", "prompt": step.script.prompt}
                return [Tool("invoke_agent", task | step.arguments)]


class Copilot(Agent):
    permissions = ("--allow-all-tools", "--allow-all-paths")
    shown_when_asking = "Do you want to run"
    terminal_prompt = ("-i",)
    quit_command = "/exit"

    def set_up(self, url):
        self._trusted = []
        return {
            "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
            "COPILOT_PROVIDER_API_KEY": _KEY,
            "COPILOT_MODEL": "mock",
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
        }

    def trust_folder(self, folder):
        # Copilot adds comments to this file, so it cannot be read back as JSON.
        if str(folder) not in self._trusted:
            self._trusted.append(str(folder))
            write(
                self._home / ".copilot/config.json", json.dumps({"trustedFolders": self._trusted})
            )

    def calls_for(self, step, cwd):
        match step:
            case Shell():
                return [Tool("bash", {"command": _after_cd(step), "description": "a step"})]
            case Write(path, text):
                return [Tool("create", {"path": str(cwd / path), "file_text": text})]
            case Edit(path, old, new):
                return [Tool("edit", {"path": str(cwd / path), "old_str": old, "new_str": new})]
            case Question():
                colour = {"type": "string", "enum": ["red", "blue"], "default": "red"}
                form = {"properties": {"colour": colour}}
                return [Tool("ask_user", {"message": "Which colour?", "requestedSchema": form})]
            case Subagent():
                task = {"name": "helper", "description": "a task", "prompt": step.script.prompt}
                task |= {
                    "agent_type": "general-purpose",
                    "mode": "sync" if step.waits else "background",
                }
                return [Tool("task", task | step.arguments)]


AGENTS = {"claude": Claude, "codex": Codex, "gemini": Gemini, "copilot": Copilot}
