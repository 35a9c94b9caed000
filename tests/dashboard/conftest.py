import contextlib

import pytest

from tests.support.dashboard import Viewer


@pytest.fixture
def dashboard(box):
    """Opens the dashboard of a repository, or of all, under textual's pilot."""

    @contextlib.asynccontextmanager
    async def open_dashboard(path, size=(80, 24)):
        if not box.socket.exists():
            box.serve()
        async with Viewer.open(path, box.environment(), size) as viewer:
            yield viewer

    return open_dashboard
