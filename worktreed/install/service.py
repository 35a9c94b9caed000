"""Says which files make the user's service manager run the daemon."""

import os

from worktreed.install.file_edits import BUNDLED_FILES, FileEdit
from worktreed.system.services import manager

INSTALL_TARGET_NAME = "service"

# These variables are copied into the service's definition. The service manager has none of the
# shell's variables, and the daemon must use the same files as the command line does.
_INHERITED_VARIABLES = ("XDG_STATE_HOME", "XDG_CONFIG_HOME")


def install_edits(daemon: str) -> list[FileEdit]:
    """Return the edits that write the service's files. `daemon` is the path of the program."""
    variables = {name: os.environ[name] for name in _INHERITED_VARIABLES if os.environ.get(name)}
    return [
        FileEdit(INSTALL_TARGET_NAME, path, content, is_wholly_ours=True)
        for path, content in manager.files(daemon, variables, BUNDLED_FILES).items()
    ]
