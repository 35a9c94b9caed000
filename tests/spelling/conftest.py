"""Every test here keeps its repositories on a disk that compares names as a Mac's does.

exfat-fuse cannot serve, because for a second it still finds a deleted file under another spelling.
"""

import pytest

from tests.support.disks import compile_mac_disk, mac_disk


@pytest.fixture(scope="session")
def mac_disk_program(tmp_path_factory):
    return compile_mac_disk(tmp_path_factory.mktemp("mac-disk"))


@pytest.fixture(autouse=True)
def disk(box, mac_disk_program):
    mounted = mac_disk(box, mac_disk_program)
    box.defer(setattr, box, "root", box.root)
    box.root = mounted
    return mounted
