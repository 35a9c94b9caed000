"""Describes the daemon to systemd, the service manager of Linux. See `services.py`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from worktreectl.address import socket_path

PASSES_THE_SOCKET = True

_SYSTEMCTL = ("systemctl", "--user")


def _quoted(text: str) -> str:
    """Return `text` escaped, and quoted if necessary, as one word in a systemd unit."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("\n", "\\n")
    return escaped if re.fullmatch(r"[\w/.=+-]*", escaped) else f'"{escaped}"'


def _with_setting(unit: str, key: str, value: str, *extra_lines: str) -> str:
    """Return the unit with the value of `key` replaced, and with `extra_lines` after that line."""
    return re.sub(rf"(?m)^{key}=.*$", lambda _: "\n".join([f"{key}={value}", *extra_lines]), unit)


def files(daemon: str, variables: Mapping[str, str], bundled: Path) -> dict[str, str]:
    """Return the content of each file to write, by its path. `daemon` is the program's path."""
    units = {file.name: file.read_text() for file in sorted(bundled.glob("systemd/worktreed.*"))}
    settings = (f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items())
    units["worktreed.service"] = _with_setting(
        units["worktreed.service"], "ExecStart", _quoted(daemon), *settings
    )
    if socket_path() != f"{os.environ.get('XDG_RUNTIME_DIR')}/worktreed/socket":
        address = socket_path().replace("%", "%%")
        units["worktreed.socket"] = _with_setting(
            units["worktreed.socket"], "ListenStream", address
        )
    folder = platformdirs.user_config_dir("systemd") + "/user"
    return {f"{folder}/{name}": content for name, content in units.items()}


def unload_commands() -> list[list[str]]:
    """systemd needs none, because it reads a unit again when it is told to reload."""
    return []


def start_commands() -> list[list[str]]:
    return [[*_SYSTEMCTL, "daemon-reload"], [*_SYSTEMCTL, "enable", "--now", "worktreed.socket"]]


def stop_commands() -> list[list[str]]:
    return [[*_SYSTEMCTL, "disable", "--now", "worktreed.socket", "worktreed.service"]]
