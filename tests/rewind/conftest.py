import pytest

from tests.rewind.turns import Scene


@pytest.fixture
def scene(box, repo):
    return Scene(box, repo)
