"""The property test's account of the user's work must notice the losses of the first release."""

import pytest

from tests.compatibility.releases import Release
from tests.lifecycle.test_nothing_is_lost import FOUND
from tests.lifecycle.world import LostWork, World

FIRST_RELEASE = "695647f"


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    return Release(FIRST_RELEASE, tmp_path_factory.mktemp("release"))


@pytest.mark.parametrize("steps", FOUND.values(), ids=FOUND)
def test_a_found_history_loses_work_in_the_first_release(box, first_release, steps):
    driver = first_release.python, "-c", "from tests.lifecycle.fault_at import main; main()"
    world = World(box, lambda *args, cwd: box.run(*driver, *args, cwd=cwd, check=False))
    with pytest.raises(LostWork):
        world.play(steps)
