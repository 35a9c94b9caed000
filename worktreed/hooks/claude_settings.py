"""Reads Claude Code's `worktree.baseRef` setting, which its hook events do not include.

Everything here does blocking I/O.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from worktreed.base.paths import read_text
from worktreed.system.folders import CLAUDE_MANAGED_FOLDER


def read_base_ref(
    env: Mapping[str, str], argv: Sequence[str], project: str, main_checkout: str
) -> str | None:
    """Return `head` or `fresh`, or None if no setting has either value.

    `argv` is Claude Code's command line, and `project` is the folder in which it was started.
    """
    for source in _sources(env, argv, project, main_checkout):
        # Claude Code reports a broken settings file itself, and goes on without it.
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            text = source if source.startswith("{") else read_text(os.path.join(project, source))
            value = json.loads((text or "").removeprefix("\ufeff"))["worktree"]["baseRef"]
            if value in ("head", "fresh"):
                return str(value)
    return None


def _sources(
    env: Mapping[str, str], argv: Sequence[str], project: str, main_checkout: str
) -> Iterator[str]:
    """Yield each settings file, or the JSON given in place of one, highest precedence first."""
    yield f"{CLAUDE_MANAGED_FOLDER}/managed-settings.json"
    for word, following in pairwise([*argv, ""]):
        option, is_joined, value = word.partition("=")
        if option == "--settings":
            yield (value if is_joined else following).strip()
    # The main checkout's local settings apply in every worktree, but its shared ones do not.
    yield f"{main_checkout}/.claude/settings.local.json"
    yield f"{project}/.claude/settings.local.json"
    yield f"{project}/.claude/settings.json"
    user_folder = env.get("CLAUDE_CONFIG_DIR") or f"{env.get('HOME', '')}/.claude"
    yield f"{user_folder}/settings.json"
