"""Runs watchfiles in a child process, on behalf of `watchfiles_backend.py`.

The process reads one JSON line, `[roots, polling]`. It prints an empty line once it is watching,
and then `[path, is a new directory]` for each change. It ends when its input is closed.
"""

import json
import os
import select
import sys

import watchfiles

_POLL_MS = 2000
# git's fsmonitor makes a file here for each question that it is asked.
_COOKIES = "/fsmonitor--daemon/cookies/"
# watchfiles holds changes back for this long while more keep coming, as those files may.
_MAX_DELAY_MS = 200


class _StopEvent:
    """The stop event for watchfiles. It counts as set once the parent has closed our input.

    watchfiles first checks the event when its watches are in place, so the first check also tells
    the parent that we are ready.
    """

    reported_ready = False

    def is_set(self) -> bool:
        if not self.reported_ready:
            self.reported_ready = True
            print(flush=True)
        return bool(select.select([sys.stdin], [], [], 0)[0])


def main() -> None:
    roots, polling = json.loads(sys.stdin.readline())
    for events in watchfiles.watch(
        *roots,
        watch_filter=None,
        stop_event=_StopEvent(),
        # There is no timeout, because on a timeout watchfiles would drop the changes that it holds.
        rust_timeout=0,
        debounce=_MAX_DELAY_MS,
        force_polling=polling,
        poll_delay_ms=_POLL_MS,
        # When polling, `roots` lists every directory, so that ignored directories are not polled.
        recursive=not polling,
        ignore_permission_denied=True,
    ):
        for event_kind, path in events:
            if _COOKIES in path:
                continue
            is_directory = os.path.isdir(path)
            if not (is_directory and event_kind is watchfiles.Change.modified):
                print(json.dumps([path, is_directory]))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
