import time

import pytest

from tests.support.macos import DOUBLES, c_library


@pytest.fixture
def like_macos(box):
    """Every program of the sandbox runs the portable code, against the doubles of macOS."""
    if not c_library():
        pytest.skip("there is no C compiler")
    box.forks = False
    box.env |= {
        "WORKTREED_SYSTEM": "portable",
        # The cache has no part in these tests, and this watcher works with every git.
        "WORKTREED_WATCHER": "watchfiles",
        "LD_PRELOAD": c_library(),
        "PYTHONPATH": str(DOUBLES),
        "MACOS_BOOTED_AT": repr(time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)),
        "MACOS_CLOCK_STEP_FILE": str(box.private / "clock-step"),
    }
