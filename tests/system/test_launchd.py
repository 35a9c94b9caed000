"""`install service` with the conventions of macOS, and a double of `launchctl`."""

import os
import plistlib
import sys

from tests.support.sandbox import BIN, script

AS_ON_MACOS = f"""
import sys, worktreed.system.platform
worktreed.system.platform.IS_MACOS = True
from worktreed.cli.local import run_locally
sys.argv[0] = {str(BIN / "worktreectl")!r}
sys.exit(run_locally(sys.argv[1:], "unwanted"))
"""
# launchd refuses to load a job twice, and to unload one that is not loaded.
LAUNCHCTL = """
case $1 in
bootstrap) test ! -e "$HOME/loaded" && cp "$3" "$HOME/loaded" ;;
bootout) rm "$HOME/loaded" ;;
*) exit 64 ;;
esac
"""


def test_the_service_can_be_installed_twice_and_finds_the_users_programs(box):
    folder = script(box.root / "homebrew/launchctl", LAUNCHCTL).parent
    loaded = box.home / "loaded"

    def ctl(*args, path=f"{folder}:relative:/usr/bin:/bin"):
        ran = box.run(sys.executable, "-c", AS_ON_MACOS, *args, env={"PATH": path})
        assert ran.stderr == ""
        return ran.stdout

    assert "bootout" not in ctl("install", "service")
    job = plistlib.loads(loaded.read_bytes())
    assert job["ProgramArguments"] == [f"{BIN}/worktreed"]
    assert job["EnvironmentVariables"]["WORKTREED_SOCKET"] == str(box.socket)
    assert job["EnvironmentVariables"]["PATH"] == f"{folder}:/usr/bin:/bin:/usr/sbin:/sbin"

    again = ctl("install", "service", path=f"{folder}:/new:/usr/bin:/bin")
    assert f"Ran launchctl bootout gui/{os.getuid()}/dev.worktreed.daemon" in again
    assert ":/new:" in plistlib.loads(loaded.read_bytes())["EnvironmentVariables"]["PATH"]

    ctl("uninstall", "service")
    assert not loaded.exists()
    assert list(box.home.glob("Library/LaunchAgents/*")) == []
