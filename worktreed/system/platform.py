"""Says which system this is, and which implementations to use. Only this package may ask."""

import os
import sys

# These two decide the facts and conventions of a system, such as its service manager.
IS_LINUX = sys.platform == "linux"
IS_MACOS = sys.platform == "darwin"

# This decides between an implementation for Linux and the portable one, which macOS runs.
# WORKTREED_SYSTEM=portable chooses the portable ones on Linux too, so that they can be tested.
IS_PORTABLE = not IS_LINUX or os.environ.get("WORKTREED_SYSTEM") == "portable"
