"""Identifies this machine, its current boot, and the pid namespace that we are in."""

import contextlib
import functools
import os
import struct
import time

from worktreed.system.libc import c_function, ctypes
from worktreed.system.platform import IS_LINUX, IS_PORTABLE

# This clock keeps counting while the machine is suspended, as the monotonic clock of macOS does.
_SINCE_BOOT = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_UUID_BYTES, _MAX_BOOT_ID_BYTES = 16, 100
_HARDWARE_ID_TIMEOUT_S = 1

_names_so_far = {os.uname().nodename}


def host_name() -> str:
    """Return the machine's name at this moment. A Mac takes a new one from each network."""
    _names_so_far.add(name := os.uname().nodename)
    return name


def host_names() -> frozenset[str]:
    """Return the machine's name, and the earlier ones that this process has seen it have."""
    host_name()
    return frozenset(_names_so_far)


def seconds_since_boot() -> float:
    return time.clock_gettime(_SINCE_BOOT)


@functools.cache
def boot_id() -> str:
    """Return the kernel's id for the current boot, or an empty string if it does not give one."""
    if IS_PORTABLE and (sysctlbyname := c_function("sysctlbyname")):
        text = ctypes.create_string_buffer(_MAX_BOOT_ID_BYTES)
        size, nothing = ctypes.c_size_t(_MAX_BOOT_ID_BYTES - 1), ctypes.c_size_t(0)
        failed = sysctlbyname(b"kern.bootsessionuuid", text, ctypes.byref(size), None, nothing)
        return "" if failed else os.fsdecode(text.value)
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return os.fsdecode(file.read(_MAX_BOOT_ID_BYTES)).strip()
    return ""


@functools.cache
def hardware_id() -> str:
    """Return an id that outlasts a reboot and that no other machine has, or else an empty string.

    Only macOS has one. Linux's /etc/machine-id will not do: machines that were cloned from one
    image often share it, and each would then take the live claims of the others for dead.
    """
    if IS_PORTABLE and (gethostuuid := c_function("gethostuuid")):
        uuid = ctypes.create_string_buffer(_UUID_BYTES)
        if not gethostuuid(uuid, struct.pack("ll", _HARDWARE_ID_TIMEOUT_S, 0)):
            return uuid.raw.hex()
    return ""


def machine_id() -> str | None:
    """Return the longest-lived id of this machine, which a change of its name leaves as it is."""
    return hardware_id() or boot_id() or None


@functools.cache
def pid_namespace() -> str:
    """Return the name of our pid namespace, which is empty on a system that has none."""
    return os.readlink("/proc/self/ns/pid") if IS_LINUX else ""
