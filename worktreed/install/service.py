"""The daemon under the user's service manager: systemd, or launchd on macOS."""

import os
import plistlib
import re
import sys

import platformdirs

from worktreectl.address import socket_path
from worktreed.install.file_edits import FILES, FileEdit

TARGET = "service"

_LABEL = "dev.worktreed.daemon"
_SYSTEMCTL = ("systemctl", "--user")
# The manager has none of the shell's variables, and the daemon must use the same files as we do.
_SHARED = ("XDG_STATE_HOME", "XDG_CONFIG_HOME")


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("\n", "\\n")
    return escaped if re.fullmatch(r"[\w/.=+-]*", escaped) else f'"{escaped}"'


def _setting(unit: str, key: str, value: str, *more: str) -> str:
    return re.sub(rf"(?m)^{key}=.*$", lambda _: "\n".join([f"{key}={value}", *more]), unit)


def _variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _SHARED if os.environ.get(name)}


def _plist_path() -> str:
    return os.path.expanduser(f"~/Library/LaunchAgents/{_LABEL}.plist")


def launchd_agent(daemon: str) -> str:
    """launchd hands over no socket in a way that Python can take, so the daemon binds its own."""
    agent = {
        "Label": _LABEL,
        "ProgramArguments": [daemon],
        "EnvironmentVariables": {**_variables(), "WORKTREED_SOCKET": socket_path()},
        "RunAtLoad": True,
        "KeepAlive": {"Crashed": True},
    }
    return plistlib.dumps(agent).decode()


def installation(daemon: str) -> list[FileEdit]:
    if sys.platform == "darwin":
        return [FileEdit(TARGET, _plist_path(), launchd_agent(daemon), True)]
    units = {file.name: file.read_text() for file in sorted(FILES.glob("systemd/worktreed.*"))}
    variables = (
        f"Environment={_quoted(f'{name}={value}')}" for name, value in _variables().items()
    )
    units["worktreed.service"] = _setting(
        units["worktreed.service"], "ExecStart", _quoted(daemon), *variables
    )
    if socket_path() != f"{os.environ.get('XDG_RUNTIME_DIR')}/worktreed/socket":
        address = socket_path().replace("%", "%%")
        units["worktreed.socket"] = _setting(units["worktreed.socket"], "ListenStream", address)
    folder = platformdirs.user_config_dir("systemd") + "/user"
    return [FileEdit(TARGET, f"{folder}/{name}", content, True) for name, content in units.items()]


def starting() -> list[list[str]]:
    if sys.platform == "darwin":
        return [["launchctl", "bootstrap", f"gui/{os.getuid()}", _plist_path()]]
    return [[*_SYSTEMCTL, "daemon-reload"], [*_SYSTEMCTL, "enable", "--now", "worktreed.socket"]]


def stopping() -> list[list[str]]:
    if sys.platform == "darwin":
        return [["launchctl", "bootout", f"gui/{os.getuid()}/{_LABEL}"]]
    return [[*_SYSTEMCTL, "disable", "--now", "worktreed.socket", "worktreed.service"]]
