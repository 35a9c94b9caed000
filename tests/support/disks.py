"""Real file systems with properties that the sandbox's own lacks."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

# `make test-ignore-case` keeps every repository on exFAT.
ON_EXFAT = os.environ.get("TEST_DISK") == "ignore-case"
MKFS, MOUNT = shutil.which("mkfs.exfat"), shutil.which("mount.exfat-fuse")
# Unmounting detaches the loop device too.
_HOLD_MOUNT = """
mount -t exfat-fuse -o loop,umask=022 "$1/image" "$1/disk" >&2 && echo mounted && read _
umount --lazy "$1/disk"; rm "$1/image"; rmdir "$1/disk" "$1"
"""


@contextlib.contextmanager
def _holding_mount(*argv):
    """The program holds its mount until its stdin closes, so even a killed suite leaves none.

    Every file operation waits for the FUSE server, so that runs ahead of other processes.
    """
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    argv = "nice", "-n", "-10", *argv
    with subprocess.Popen(argv, cwd="/", start_new_session=True, **pipes) as holder:
        try:
            assert holder.stdout.readline() == b"mounted\n", holder.stderr.read()
            yield
        finally:
            holder.stdin.close()
            holder.wait()


@contextlib.contextmanager
def mounted_exfat(size):
    """exFAT ignores case, as macOS does by default. Unlike APFS, it tells Unicode forms apart."""
    if os.geteuid() != 0:
        pytest.skip("only root can mount a loop device")
    if not (MKFS and MOUNT):
        pytest.skip("exfatprogs and exfat-fuse are not installed")
    folder = Path(tempfile.mkdtemp(prefix="wt-exfat-", dir="/tmp")).resolve()
    (folder / "disk").mkdir()
    with open(folder / "image", "wb") as image:
        image.truncate(size)
    subprocess.run([MKFS, "-c", "4K", image.name], check=True, capture_output=True)
    with _holding_mount("/bin/sh", "-c", _HOLD_MOUNT, "sh", folder):
        yield folder / "disk"


def disk_that_ignores_case(box):
    """An empty folder in which `a` and `A` are one name."""
    if ON_EXFAT:
        (folder := box.root / "disk").mkdir()
        return folder
    stack = contextlib.ExitStack()
    box.defer(stack.close)
    return stack.enter_context(mounted_exfat(64 << 20))


def compile_mac_disk(folder):
    if os.geteuid() != 0:
        pytest.skip("only root can mount a file system")
    if not (shutil.which("cc") and os.path.exists("/usr/include/fuse3/fuse.h")):
        pytest.skip("a C compiler and libfuse3-dev are not installed")
    source, program = Path(__file__).with_name("mac_disk.c"), folder / "mac_disk"
    subprocess.run(["cc", "-Wall", source, "-o", program, "-lfuse3", "-pthread"], check=True)
    return program


def mac_disk(box, program):
    """An empty folder on the file system that mac_disk.c describes."""
    backing, disk = box.private / "backing", box.private / "mac"
    backing.mkdir()
    disk.mkdir()
    stack = contextlib.ExitStack()
    box.defer(stack.close)
    stack.enter_context(_holding_mount(program, backing, disk))
    return disk


def link_if_the_disk_can(path, target):
    """For a link that is only one among many kinds of file. On exFAT, a file takes its place."""
    if ON_EXFAT:
        path.write_text(target)
    else:
        path.symlink_to(target)
