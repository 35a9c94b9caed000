"""The part of `doctor` that checks `worktreed.notify`."""

import time
from collections.abc import Iterator, Mapping

from worktreed.base.errors import Failure
from worktreed.cli import display
from worktreed.cli.doctor_check import Check
from worktreed.git.config import Config
from worktreed.status.notify_command import desktop_program
from worktreed.status.notify_failures import recent_failures
from worktreed.worktrees import settings


def check_notify(common_dir: str, config: Config, env: Mapping[str, str]) -> Iterator[Check]:
    if not (command := settings.NOTIFY.read(config)):
        return
    # A failure is filed under the empty name if it came before the repository was known.
    failures = [each for key, each in recent_failures().items() if key in (common_dir, "")]
    for each in failures:
        ago = display.duration(time.time() - each.time)
        detail = f"{ago} ago, a notification was not sent: {each.cause}"
        yield Check("notify", "warn", detail, each.hint or None)
    try:
        is_desktop = command == settings.DESKTOP
        program = desktop_program(env) if is_desktop else "a command"
    except Failure as failure:
        yield Check(
            "notify", "warn", f"no notification can be sent: {failure.message}", failure.hint
        )
        return
    if not failures:
        yield Check("notify", "ok", f"runs {program} when an agent needs you")
