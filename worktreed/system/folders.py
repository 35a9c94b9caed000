"""Says where each system keeps a program's files."""

import os
from typing import TYPE_CHECKING

from worktreed.base.late_imports import LateModule
from worktreed.system.platform import IS_LINUX, IS_MACOS

if TYPE_CHECKING:
    import platformdirs
else:
    platformdirs = LateModule("platformdirs")

# An administrator's settings for Claude Code are here.
CLAUDE_MANAGED_FOLDER = (
    "/Library/Application Support/ClaudeCode" if IS_MACOS else "/etc/claude-code"
)


def user_state_folder(name: str) -> str:
    """Return the folder for the state of the program with this name."""
    # Every command needs this folder, and importing platformdirs takes a twentieth of a `precheck`.
    # So the two plain cases of the XDG specification are answered here.
    if IS_LINUX:
        base = os.environ.get("XDG_STATE_HOME", os.path.expanduser("~/.local/state"))
        if base.startswith("/") and base == os.path.normpath(base).strip():
            return os.path.join(base, name)
    return platformdirs.user_state_dir(name)
