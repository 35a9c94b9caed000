"""Remembers which commits have lately passed a check, and words the hint for one that fails.

A check runs on the target and a worktree's commits together. Whether the target passed by itself
tells the user where to look for the fault. The list never lets a landing skip its check, so it may
be lost at any time. The functions here do blocking I/O.
"""

import contextlib
import hashlib
import os

from worktreed.base.paths import read_text
from worktreed.base.text import shell_word
from worktreed.landing.destination import Destination
from worktreed.landing.scratch import Scratch, write_scratch_file

# More than one is kept, because `undo` moves a target back to a commit that passed earlier.
_KEPT_COMMITS = 50


def remember_pass(scratch: Scratch, script: str, commit: str) -> None:
    passes = [*_read_passes(scratch), _line_for(script, commit)][-_KEPT_COMMITS:]
    with contextlib.suppress(OSError):
        write_scratch_file(_file_of(scratch), "\n".join(passes) + "\n")


def hint_for_failure(scratch: Scratch, script: str, target: Destination, worktree_id: str) -> str:
    """Say where to look for the fault, when `script` has failed on a worktree's commits."""
    next_step = (
        f"bring {worktree_id} up to date with `worktreectl sync {shell_word(worktree_id)}`, fix "
        "the failure there, commit, and land again"
    )
    where = f"{target.branch} ({target.onto[:7]})"
    if _line_for(script, target.onto) in _read_passes(scratch):
        return f"{where} passed this check without {worktree_id}, so {next_step}"
    return (
        f"{where} is not known to pass this check by itself, so try the check there. If it fails, "
        f"land a fix for that first. If it passes, {next_step}"
    )


def _file_of(scratch: Scratch) -> str:
    return f"{scratch.folder}/passed-commits"


def _line_for(script: str, commit: str) -> str:
    return f"{commit} {hashlib.sha256(os.fsencode(script)).hexdigest()}"


def _read_passes(scratch: Scratch) -> list[str]:
    with contextlib.suppress(OSError):
        return (read_text(_file_of(scratch)) or "").splitlines()
    return []
