"""Replaces this process with the program that follows `--`, as in `run login -- make test`."""

import os

from worktreectl.quick_imports import load_signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def exec_program(program: "dict[str, Any]") -> tuple[int, str]:
    """Exec the program, or else return the exit status that a shell would give, and the cause."""
    env = {name: value for name, value in os.environ.items() if name not in program["unset"]}
    signal = load_signal()
    # Python ignores these signals, and the program would inherit that.
    for signum in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(signum, signal.SIG_DFL)
    try:
        os.chdir(program["cwd"])
        os.execvpe(program["argv"][0], program["argv"], {**env, **program["env"]})
    except OSError as error:
        return 127 if isinstance(error, FileNotFoundError) else 126, error.strerror or ""
