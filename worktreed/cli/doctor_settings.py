"""The part of `doctor` that finds invalid values and unknown keys among worktreed's settings."""

from collections.abc import Iterator

from worktreed.base.suggestions import nearest_name
from worktreed.base.text import shell_word
from worktreed.cli.doctor_check import Check
from worktreed.git.config import Config
from worktreed.worktrees import settings

_SECTION = "worktreed."


def check_settings(config: Config) -> Iterator[Check]:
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
