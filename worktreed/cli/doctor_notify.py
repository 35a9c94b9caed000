"""The part of `doctor` that checks `worktreed.notify`."""

import time
from collections.abc import Iterator

from worktreed.base.errors import Failure
from worktreed.base.event_loop import run_async
from worktreed.cli import display
from worktreed.cli.command import Request
from worktreed.cli.doctor_hooks import Check
from worktreed.git.runner import Git
from worktreed.status.notify_command import desktop_program
from worktreed.status.notify_failures import recent_failures
from worktreed.tracking.repo import DirectSource
from worktreed.worktrees import settings


async def _read_setting(request: Request) -> tuple[str, str | None]:
    repo = await DirectSource().open(await Git.checked(request.invocation.env), request.path())
    return repo.here.common_dir, settings.NOTIFY.read(await repo.config())


def check_notify(request: Request) -> Iterator[Check]:
    try:
        common_dir, command = run_async(_read_setting, request)
    except (Failure, OSError):
        # The checks of git and of the repository report this.
        return
    if not command:
        return
    # A failure is filed under the empty name if it came before the repository was known.
    failures = [each for key, each in recent_failures().items() if key in (common_dir, "")]
    for each in failures:
        ago = display.duration(time.time() - each.time)
        detail = f"{ago} ago, a notification was not sent: {each.cause}"
        yield Check("notify", "warn", detail, each.hint or None)
    try:
        is_desktop = command == settings.DESKTOP
        program = desktop_program(request.invocation.env) if is_desktop else "a command"
    except Failure as failure:
        yield Check(
            "notify", "warn", f"no notification can be sent: {failure.message}", failure.hint
        )
        return
    if not failures:
        yield Check("notify", "ok", f"runs {program} when an agent needs you")
