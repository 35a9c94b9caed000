import pytest

from tests.compatibility.releases import RELEASED_COMMITS, Release


@pytest.fixture(scope="session", params=RELEASED_COMMITS)
def release(request, tmp_path_factory):
    return Release(request.param, tmp_path_factory.mktemp("release"))
