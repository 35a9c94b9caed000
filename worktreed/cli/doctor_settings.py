"""The part of `doctor` that finds invalid values and unknown keys among worktreed's settings."""

from collections.abc import Iterator

from worktreed.base.errors import Failure
from worktreed.base.event_loop import run_async
from worktreed.base.suggestions import nearest_name
from worktreed.base.text import shell_word
from worktreed.cli.command import Request
from worktreed.cli.doctor_hooks import Check
from worktreed.git.config import Config
from worktreed.git.runner import Git
from worktreed.tracking.repo import DirectSource
from worktreed.worktrees import settings

_SECTION = "worktreed."


async def _read_config(request: Request) -> Config:
    repo = await DirectSource().open(await Git.checked(request.invocation.env), request.path())
    return await repo.config()


def check_settings(request: Request) -> Iterator[Check]:
    try:
        config = run_async(_read_config, request)
    except (Failure, OSError):
        # The checks of git and of the repository report this.
        return
    for setting in settings.ALL:
        if problem := setting.problem(config):
            yield Check("settings", "warn", problem.message, problem.hint)
    known = {setting.key.lower() for setting in settings.ALL}
    # The section is left out, because it would make every key look like every other.
    names = [setting.key.removeprefix(_SECTION) for setting in settings.ALL]
    for key in config.values:
        if key.startswith(_SECTION) and key not in known:
            fix = f"`git config --show-origin {shell_word(key)}` shows where it is set"
            if nearest := nearest_name(key.removeprefix(_SECTION), names):
                fix = f"did you mean `{_SECTION}{nearest}`? {fix}"
            yield Check("settings", "warn", f"{key} is not a setting, so it has no effect", fix)
