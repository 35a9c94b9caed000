"""Describes the daemon to launchd, the service manager of macOS. See `services.py`."""

import os
import plistlib
from collections.abc import Mapping
from pathlib import Path

from worktreectl.address import socket_path
from worktreed.base.programs import path_folders

# launchd cannot hand over a socket in a way that Python can take, so the daemon binds its own. It
# can do so only once any other daemon has stopped.
PASSES_THE_SOCKET = False

_LABEL = "dev.worktreed.daemon"
_DEFAULT_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"


def _plist_path() -> str:
    return os.path.expanduser(f"~/Library/LaunchAgents/{_LABEL}.plist")


def files(daemon: str, variables: Mapping[str, str], _bundled: Path) -> dict[str, str]:
    """Return the content of each file to write, by its path. `daemon` is the program's path."""
    # launchd's own PATH lacks Homebrew's folders, and so has another git than the user's, or none.
    folders = dict.fromkeys(path_folders(f"{os.environ.get('PATH', '')}:{_DEFAULT_PATH}"))
    job = {
        "Label": _LABEL,
        "ProgramArguments": [daemon],
        "EnvironmentVariables": {
            **variables,
            "PATH": ":".join(folders),
            "WORKTREED_SOCKET": socket_path(),
        },
        "RunAtLoad": True,
        "KeepAlive": {"Crashed": True},
    }
    return {_plist_path(): plistlib.dumps(job).decode()}


def unload_commands() -> list[list[str]]:
    """Return the commands that make way for a start. They fail if there is nothing to unload.

    launchd refuses to load a job that it has loaded already.
    """
    return stop_commands()


def start_commands() -> list[list[str]]:
    return [["launchctl", "bootstrap", f"gui/{os.getuid()}", _plist_path()]]


def stop_commands() -> list[list[str]]:
    return [["launchctl", "bootout", f"gui/{os.getuid()}/{_LABEL}"]]
