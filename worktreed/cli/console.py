"""Shows a running command's progress and questions on the caller's stderr."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable

import anyio

from worktreed.api.request_context import Reporter
from worktreed.base.error_boundaries import error_boundary, restart_on_error
from worktreed.base.text import printable
from worktreed.cli.command import Request, lines

_SPINNER_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAME_S = 0.1
# The spinner appears only after this delay, so that a quick command shows none.
_SPINNER_DELAY_S = 0.4
_ERASE = "\r\x1b[K"
# With wrapping off, a long line stays one line, whatever the terminal's width.
_UNWRAPPED = "\x1b[?7l{}\x1b[?7h"


class Console:
    """The caller's stderr, for as long as one command runs.

    On a terminal, the last line is a spinner with the current activity, and messages scroll above
    it.
    """

    def __init__(
        self,
        request: Request,
        write: Callable[[str], None],
        ask_yes_or_no: Callable[[str], Awaitable[bool]],
        offer_trust: Callable[[str], Awaitable[None]],
    ) -> None:
        self._offer_trust_in_caller = offer_trust
        self._write_to_caller, self._ask_yes_or_no = write, ask_yes_or_no
        invocation = request.invocation
        self._animates = invocation.error_terminal and invocation.env.get("TERM") != "dumb"
        can_ask = invocation.error_terminal and invocation.input_terminal and not request.args.json
        self.reporter = Reporter(
            self._progress,
            self._set_activity,
            self._ask if can_ask else None,
            self._offer_trust if can_ask else None,
        )
        self._activity = ""
        self._is_drawn = False

    def _write(self, text: str) -> None:
        # A terminal that has been closed must not abort the change whose progress it showed.
        with error_boundary("render"):
            self._write_to_caller(text)

    def _set_activity(self, text: str) -> None:
        self._activity = text

    def _with_spinner_erased(self, text: str) -> str:
        prefix, self._is_drawn = _ERASE if self._is_drawn else "", False
        return prefix + text

    async def _progress(self, message: str) -> None:
        self._write(self._with_spinner_erased(lines(message)))

    async def _ask(self, question: str) -> bool:
        self._activity = ""
        return await self._ask_yes_or_no(self._with_spinner_erased(f"{printable(question)} [y/N] "))

    async def _offer_trust(self, path: str) -> None:
        # The spinner stays off, so that nothing is drawn over the commands.
        self._activity = ""
        self._write(self._with_spinner_erased(""))
        await self._offer_trust_in_caller(path)

    @contextlib.asynccontextmanager
    async def spinner(self) -> AsyncIterator[None]:
        """Animate the spinner while the block runs, and erase it afterwards."""
        if not self._animates:
            yield
            return
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(restart_on_error, "render", self._animate)
                yield
                tasks.cancel_scope.cancel()
        finally:
            if self._is_drawn:
                self._write(_ERASE)

    async def _animate(self) -> None:
        started_at = anyio.current_time()
        await anyio.sleep(_SPINNER_DELAY_S)
        for frame in itertools.cycle(_SPINNER_FRAMES):
            if self._activity:
                self._is_drawn = True
                line = (
                    f"{frame} {anyio.current_time() - started_at:.0f}s {printable(self._activity)}"
                )
                self._write(_ERASE + _UNWRAPPED.format(line))
            await anyio.sleep(_FRAME_S)
