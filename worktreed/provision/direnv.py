"""Asks and tells direnv."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from worktreed.base.errors import describe
from worktreed.base.programs import Finished, find_program, run_program

ENVRC = ".envrc"
_DEADLINE_S = 20
# From version 2.33 it prints a number, of which 0 means allowed.
_ALLOWED = re.compile(rb"^Found RC allowed (true|0)$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Direnv:
    binary: str
    env: Mapping[str, str]

    @classmethod
    def find(cls, env: Mapping[str, str]) -> Self | None:
        binary = find_program("direnv", env.get("PATH", os.defpath))
        return cls(binary, env) if binary else None

    async def is_allowed(self, directory: str) -> bool:
        """Of that folder's own file: direnv would go on to look in the folders above."""
        return os.path.isfile(f"{directory}/{ENVRC}") and bool(
            _ALLOWED.search((await self._run(directory, "status")).stdout)
        )

    async def allow(self, directory: str) -> str | None:
        """Returns why it could not."""
        done = await self._run(directory, "allow")
        return done.complaint if done.status else None

    def prefix(self, directory: str) -> list[str]:
        return [self.binary, "exec", directory]

    async def _run(self, directory: str, command: str) -> Finished:
        env = {**self.env, "PWD": directory}
        try:
            return await run_program(
                [self.binary, command], cwd=directory, env=env, timeout=_DEADLINE_S
            )
        except TimeoutError:
            return Finished(1, b"", b"no answer in %d s" % _DEADLINE_S)
        except OSError as error:
            return Finished(1, b"", os.fsencode(describe(error)))
