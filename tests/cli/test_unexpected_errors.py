"""A bug in a command that runs in the caller's process is reported as one in the daemon is."""

import sys

STATUS_WITH_A_BUG = """
import sys
from worktreed.cli import daemon_control
from worktreed.cli.local import run_locally
daemon_control.call_if_running = lambda _method: 1 / 0
sys.exit(run_locally(["daemon", "status", "--json"], "local"))
"""


def test_a_bug_is_an_internal_error_with_its_details_in_the_log(box):
    box.expects_crashes = True
    ran = box.run(sys.executable, "-c", STATUS_WITH_A_BUG, check=False)
    # The status 1 would say that the daemon is not running.
    assert (ran.status, ran.code) == (2, "INTERNAL_ERROR")
    assert ran.json["error"]["code"] == "INTERNAL_ERROR"
    assert "ZeroDivisionError" in box.ctl(box.root, "daemon", "log").stdout
