"""Replaces this process with the program that a command asked for."""

import os

from worktreectl.quick_imports import load_signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def become(program: "dict[str, Any]") -> tuple[int, str]:
    """Returns only if it cannot, with the status that a shell would give, and the cause."""
    env = {name: value for name, value in os.environ.items() if name not in program["unset"]}
    signal = load_signal()
    # Python ignores these, and what it runs would inherit that.
    for signum in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(signum, signal.SIG_DFL)
    try:
        os.chdir(program["cwd"])
        os.execvpe(program["argv"][0], program["argv"], {**env, **program["env"]})
    except OSError as error:
        return 127 if isinstance(error, FileNotFoundError) else 126, error.strerror or ""
