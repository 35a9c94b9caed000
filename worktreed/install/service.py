"""Runs the daemon under the user's service manager: systemd, or launchd on macOS.

The functions here only return the files to write and the commands to run. The `install` and
`uninstall` commands carry them out.
"""

import os
import plistlib
import re
import sys

import platformdirs

from worktreectl.address import socket_path
from worktreed.install.file_edits import BUNDLED_FILES, FileEdit

INSTALL_TARGET_NAME = "service"

_LAUNCHD_LABEL = "dev.worktreed.daemon"
_SYSTEMCTL = ("systemctl", "--user")
# These variables are copied into the service's definition. The service manager has none of the
# shell's variables, and the daemon must use the same files as the command line does.
_INHERITED_VARIABLES = ("XDG_STATE_HOME", "XDG_CONFIG_HOME")


def _quoted(text: str) -> str:
    """Return `text` escaped, and quoted if necessary, as one word in a systemd unit."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("\n", "\\n")
    return escaped if re.fullmatch(r"[\w/.=+-]*", escaped) else f'"{escaped}"'


def _with_setting(unit: str, key: str, value: str, *extra_lines: str) -> str:
    """Return the unit with the value of `key` replaced, and with `extra_lines` after that line."""
    return re.sub(rf"(?m)^{key}=.*$", lambda _: "\n".join([f"{key}={value}", *extra_lines]), unit)


def _inherited_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED_VARIABLES if os.environ.get(name)}


def _plist_path() -> str:
    return os.path.expanduser(f"~/Library/LaunchAgents/{_LAUNCHD_LABEL}.plist")


def launchd_plist(daemon: str) -> str:
    """Return the property list that makes launchd run the program `daemon`.

    launchd cannot hand over a socket in a way that Python can take, so the daemon binds its own.
    """
    job = {
        "Label": _LAUNCHD_LABEL,
        "ProgramArguments": [daemon],
        "EnvironmentVariables": {**_inherited_variables(), "WORKTREED_SOCKET": socket_path()},
        "RunAtLoad": True,
        "KeepAlive": {"Crashed": True},
    }
    return plistlib.dumps(job).decode()


def install_edits(daemon: str) -> list[FileEdit]:
    """Return the edits that write the service's files. `daemon` is the path of the program."""
    if sys.platform == "darwin":
        return [
            FileEdit(INSTALL_TARGET_NAME, _plist_path(), launchd_plist(daemon), is_wholly_ours=True)
        ]
    units = {
        file.name: file.read_text() for file in sorted(BUNDLED_FILES.glob("systemd/worktreed.*"))
    }
    variables = (
        f"Environment={_quoted(f'{name}={value}')}"
        for name, value in _inherited_variables().items()
    )
    units["worktreed.service"] = _with_setting(
        units["worktreed.service"], "ExecStart", _quoted(daemon), *variables
    )
    if socket_path() != f"{os.environ.get('XDG_RUNTIME_DIR')}/worktreed/socket":
        address = socket_path().replace("%", "%%")
        units["worktreed.socket"] = _with_setting(
            units["worktreed.socket"], "ListenStream", address
        )
    folder = platformdirs.user_config_dir("systemd") + "/user"
    return [
        FileEdit(INSTALL_TARGET_NAME, f"{folder}/{name}", content, is_wholly_ours=True)
        for name, content in units.items()
    ]


def start_commands() -> list[list[str]]:
    """Return the commands that enable and start the service."""
    if sys.platform == "darwin":
        return [["launchctl", "bootstrap", f"gui/{os.getuid()}", _plist_path()]]
    return [[*_SYSTEMCTL, "daemon-reload"], [*_SYSTEMCTL, "enable", "--now", "worktreed.socket"]]


def stop_commands() -> list[list[str]]:
    """Return the commands that stop and disable the service."""
    if sys.platform == "darwin":
        return [["launchctl", "bootout", f"gui/{os.getuid()}/{_LAUNCHD_LABEL}"]]
    return [[*_SYSTEMCTL, "disable", "--now", "worktreed.socket", "worktreed.service"]]
