"""Installs `dotenv.bash`, through which an `.envrc` loads `.env`, and asks what it leaves out.

direnv's own `dotenv` exports every key. A program's loader never replaces a variable that is set,
so a test suite would then get the values of `.env` in place of those in `.env.test`.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from worktreed.base.atomic_write import content_of, write_own_file
from worktreed.base.programs import find_program, run_program
from worktreed.base.tasks import finish_in_thread
from worktreed.base.text import abbreviated_list
from worktreed.git.runner import split_nul
from worktreed.lifecycle.change_context import ChangeContext

# The script is installed in the common directory, so that the line which runs it is the same in
# every checkout and on every machine. Where the script is missing, the line does nothing.
DOTENV_LINE = (
    'eval "$(bash "$(git rev-parse --git-common-dir)/worktreed/dotenv.bash" 2>/dev/null)"'
    "  # loads .env"
)
_SCRIPT = Path(__file__).with_name("dotenv.bash")
_TIMEOUT_S = 20
_MAX_NAMED_KEYS = 30


async def install_dotenv_script(change: ChangeContext) -> None:
    file, content = f"{change.journal.store.directory}/{_SCRIPT.name}", _SCRIPT.read_bytes()
    if content_of(file) != content:
        async with change.journal.lock():
            await finish_in_thread(write_own_file, file, content)


async def keys_left_out(folder: str, env: Mapping[str, str]) -> str:
    """Name the keys of the folder's `.env` that are not exported, and why. Return "" if all are."""
    bash = find_program("bash", env.get("PATH", os.defpath))
    if not (bash and os.path.isfile(f"{folder}/.env")):
        return ""
    try:
        done = await run_program(
            [bash, str(_SCRIPT), "left-out"], cwd=folder, env={}, timeout=_TIMEOUT_S
        )
    except TimeoutError:
        return f"unknown keys (reading the .env files took over {_TIMEOUT_S} s)"
    fields = split_nul(done.stdout)
    keys_by_reason: dict[str, list[str]] = {}
    for key, reason in zip(fields[::2], fields[1::2], strict=False):
        keys_by_reason.setdefault(reason, []).append(key)
    return "; ".join(
        f"{abbreviated_list(keys, _MAX_NAMED_KEYS)} ({reason})"
        for reason, keys in keys_by_reason.items()
    )
