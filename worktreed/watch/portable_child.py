"""Runs watchfiles for `portable.py`.

Reads `[roots, polling]`, prints an empty line once it is watching, then `[path, is a new
directory]` for each change. It ends when its input is closed.
"""

import json
import os
import select
import sys

import watchfiles

_POLL_MS = 2000


class _Parent:
    """A stop event. watchfiles first consults it when its watches are in place."""

    told = False

    def is_set(self) -> bool:
        if not self.told:
            self.told = True
            print(flush=True)
        return bool(select.select([sys.stdin], [], [], 0)[0])


def main() -> None:
    roots, polling = json.loads(sys.stdin.readline())
    for changes in watchfiles.watch(
        *roots,
        watch_filter=None,
        stop_event=_Parent(),
        # On a timeout it would drop the changes that it holds.
        rust_timeout=0,
        force_polling=polling,
        poll_delay_ms=_POLL_MS,
        # Polling is told each directory, so that it leaves the ignored ones alone.
        recursive=not polling,
        ignore_permission_denied=True,
    ):
        for change, path in changes:
            is_directory = os.path.isdir(path)
            if not (is_directory and change is watchfiles.Change.modified):
                print(json.dumps([path, is_directory]))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
