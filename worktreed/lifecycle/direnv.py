"""Runs direnv, to ask whether an `.envrc` file is allowed and to allow one.

direnv loads a folder's `.envrc` into the environment, but only after `direnv allow` has approved
that file's content.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from worktreed.base.errors import describe
from worktreed.base.programs import ProgramResult, find_program, run_program

ENVRC = ".envrc"
_TIMEOUT_S = 20
# From version 2.33, `direnv status` prints a number in place of true or false, and 0 means allowed.
_ALLOWED = re.compile(rb"^Found RC allowed (true|0)$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Direnv:
    """The direnv program on the caller's PATH, and the environment to run it with."""

    binary: str
    env: Mapping[str, str]

    @classmethod
    def find(cls, env: Mapping[str, str]) -> Self | None:
        binary = find_program("direnv", env.get("PATH", os.defpath))
        return cls(binary, env) if binary else None

    async def is_allowed(self, directory: str) -> bool:
        """Return whether `directory` has an `.envrc` of its own that direnv allows.

        The file is looked for first, because without one direnv would report on the folders above.
        """
        return os.path.isfile(f"{directory}/{ENVRC}") and bool(
            _ALLOWED.search((await self._run(directory, "status")).stdout)
        )

    async def allow(self, directory: str) -> str | None:
        """Allow the folder's `.envrc`. Return why that failed, or None."""
        done = await self._run(directory, "allow")
        return done.error_summary if done.status else None

    async def deny(self, directory: str) -> None:
        """Withdraw an `allow`. The file may still be allowed, if direnv's whitelist covers it."""
        await self._run(directory, "deny")

    def prefix(self, directory: str) -> list[str]:
        """Return the arguments to put before a command so that it runs with the `.envrc` loaded."""
        return [self.binary, "exec", directory]

    async def _run(self, directory: str, command: str) -> ProgramResult:
        env = {**self.env, "PWD": directory}
        try:
            return await run_program(
                [self.binary, command], cwd=directory, env=env, timeout=_TIMEOUT_S
            )
        except TimeoutError:
            return ProgramResult(1, b"", b"no answer in %d s" % _TIMEOUT_S)
        except OSError as error:
            return ProgramResult(1, b"", os.fsencode(describe(error)))
