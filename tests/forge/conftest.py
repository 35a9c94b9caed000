import pytest

from tests.support.forge import Forge, GitHub, GitLab


@pytest.fixture
def remote(box):
    """A remote with pull requests, and no program that could be asked about them."""
    return Forge(box)


@pytest.fixture
def github(box):
    return GitHub(box)


@pytest.fixture(params=[GitHub, GitLab], ids=["gh", "glab"])
def forge(box, request):
    return request.param(box)
