"""`make lint` refuses a test of the platform outside the places that are made for it."""

import pytest

from tests.support.sandbox import write
from tools.check_system import problems


@pytest.mark.parametrize(
    "source",
    [
        "import sys\nif sys.platform == 'darwin': pass",
        "from sys import platform",
        "import platform",
        "host = os.uname().nodename",
        "open(f'/proc/{pid}/stat')",
        "from worktreed.system.platform import IS_MACOS",
        "from worktreed.system import platform",
        "from worktreed.system.mounts import IS_PORTABLE",
    ],
)
def test_python_may_ask_only_in_the_system_package_and_one_file_of_the_shim(box, source):
    places = (
        "worktreed/system/a",
        "client/worktreectl/system",
        "worktreed/a",
        "client/worktreectl/a",
    )
    for place in places:
        write(box.root / f"{place}.py", source)
    write(box.root / "worktreed/b.py", '"""It mentions /proc and sys.platform."""\nx = "/process"')
    assert [each.partition(".py:")[0] for each in problems(box.root)] == list(places[2:])


def test_c_may_ask_only_in_one_file(box):
    for name in ("system.c", "main.c"):
        write(box.root / "client/native" / name, "\n#ifdef __APPLE__\n#endif\n")
    assert [each.split()[0] for each in problems(box.root)] == ["client/native/main.c:2:"]
