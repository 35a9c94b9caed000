"""These tests run the makers' own agents against a scripted model: `make test-agents`."""

import pytest

pytest.register_assert_rewrite("tests.real_agents.rig")

from tests.real_agents.rig.lab import Lab  # noqa: E402


@pytest.fixture
def lab(box):
    return Lab(box)
