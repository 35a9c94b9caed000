"""Describes this system for a bug report, without naming the machine."""

import os
import platform


def describe_system() -> str:
    chosen = os.environ.get("WORKTREED_SYSTEM")
    return platform.platform() + (f", with WORKTREED_SYSTEM={chosen}" if chosen else "")


def python_version() -> str:
    return platform.python_version()
