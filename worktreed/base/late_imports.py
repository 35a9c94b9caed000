"""Puts off the import of a slow library until it is used, since most commands never use it.

A command that runs without the daemon spends most of its time on imports. The daemon instead loads
every such library as it starts, so that no request waits for one, and so that an upgrade in place
cannot hand it another version later.
"""

import importlib
from typing import Any

_declared: set[str] = set()


class LateModule:
    """Stands for a module, and imports it when one of its names is first read.

    Import the real module under `TYPE_CHECKING`, so that its uses are still checked.
    """

    def __init__(self, name: str) -> None:
        self._module_name = name
        _declared.add(name)

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module_name), name)


def import_late_modules() -> None:
    """Import every module for which a `LateModule` has been made."""
    for name in sorted(_declared):
        importlib.import_module(name)
