"""The real shells that `wcd` supports."""

import pytest

from tests.support.users import needs_program

LOAD_WCD = {
    "bash": 'set -u; eval "$(worktreectl shell-init bash)"',
    "zsh": 'autoload -U compinit; compinit -uD; eval "$(worktreectl shell-init zsh)"',
    "fish": "worktreectl shell-init fish | source",
}
WITHOUT_CONFIG = {"bash": ["--norc"], "zsh": ["-f"], "fish": ["--no-config"]}
SHELLS = [pytest.param(shell, marks=needs_program(shell)) for shell in LOAD_WCD]
