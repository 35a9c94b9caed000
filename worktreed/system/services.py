"""Chooses the user's service manager: systemd, or launchd on macOS.

Both modules have the same names. Their functions only return the files to write and the commands
to run, and the `install` and `uninstall` commands carry them out.
"""

from worktreed.system import launchd, systemd
from worktreed.system.platform import IS_MACOS

manager = launchd if IS_MACOS else systemd
