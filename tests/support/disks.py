"""Real file systems with properties that the sandbox's own lacks."""

import os
import shutil
import subprocess

import pytest

MKFS, MOUNT = shutil.which("mkfs.exfat"), shutil.which("mount.exfat-fuse")


def disk_that_ignores_case(box):
    """exFAT, which compares names as macOS and Windows do by default."""
    if os.geteuid() != 0:
        pytest.skip("only root can mount a loop device")
    if not (MKFS and MOUNT):
        pytest.skip("exfatprogs and exfat-fuse are not installed")
    image, disk = box.root / "exfat-image", box.root / "exfat"
    disk.mkdir()
    with open(image, "wb") as file:
        file.truncate(64 << 20)
    subprocess.run([MKFS, image], check=True, capture_output=True)
    subprocess.run(["mount", "-t", "exfat-fuse", "-o", "loop", image, disk], check=True)
    box.defer(subprocess.run, ["umount", "--lazy", disk])
    return disk
