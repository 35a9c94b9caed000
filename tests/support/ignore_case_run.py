"""The pytest plugin behind `make test-ignore-case`.

With `TEST_DISK=ignore-case`, every sandbox keeps its repositories on a disk that ignores case. Each
worker mounts one. HOME, the socket and the gates stay on the usual disk.
"""

import pytest

from tests.support.disks import ON_EXFAT, mounted_exfat
from tests.support.sandbox import Sandbox


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "needs_posix_disk(*ids): needs what exFAT lacks: links, modes, pipes, odd names, "
        "file events or times finer than a second. `make test-ignore-case` leaves it out, or with "
        "ids, those cases",
    )


def _needs_posix_disk(item):
    case = item.name.partition("[")[2]
    return any(
        not marker.args or any(each in case for each in marker.args)
        for marker in item.iter_markers("needs_posix_disk")
    )


def pytest_collection_modifyitems(config, items):
    if ON_EXFAT:
        config.hook.pytest_deselected(items=list(filter(_needs_posix_disk, items)))
        items[:] = [item for item in items if not _needs_posix_disk(item)]


@pytest.fixture(scope="session", autouse=ON_EXFAT)
def sandboxes_ignore_case():
    with mounted_exfat(2 << 30) as disk, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sandbox, "parent", disk)
        yield


@pytest.fixture(autouse=ON_EXFAT)
def spare_folder(box):
    """Tests use `tmp` as a folder beside their repositories, as it is on the usual disk."""
    (box.root / "tmp").mkdir()
