import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.sandbox import BIN, IS_PORTABLE, NEW_GIT, Sandbox  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
# A suite started in the background ignores SIGINT, and so would every program that it tests.
signal.signal(signal.SIGINT, signal.default_int_handler)
# `make test-agents` installs what these need. They run only when they are named.
collect_ignore = ["real_agents"]
pytest_plugins = ["tests.support.ignore_case_run"]


@pytest.fixture(autouse=True)
def box(monkeypatch):
    sandbox = Sandbox()
    # For product code that a test runs in this process.
    for name in [name for name in os.environ if name.startswith(("GIT_", "WORKTREED_"))]:
        monkeypatch.delenv(name)
    for name, value in sandbox.env.items():
        monkeypatch.setenv(name, value)
    yield sandbox
    sandbox.close()


@pytest.fixture
def real_starts(box):
    box.forks = False


@pytest.fixture
def new_git(box, monkeypatch):
    """Put first on PATH a git that has the fsmonitor daemon."""
    for git in filter(None, (shutil.which("git"), shutil.which(NEW_GIT))):
        if "fsmonitor--daemon" in box.run(git, "version", "--build-options").stdout:
            box.env["PATH"] = f"{BIN}:{Path(git).parent}:{box.env['PATH']}"
            monkeypatch.setenv("PATH", box.env["PATH"])
            box.real_git = git
            return Path(git)
    return pytest.skip("git has no fsmonitor daemon; `make test-tools` installs one that has")


@pytest.fixture
def repo(box):
    return box.repo()


@pytest.fixture
def client(box):
    return box.serve()


@pytest.fixture
def anyio_backend():
    return "asyncio"


def _is_linux_only(item):
    # The released commit, which the tests of compatibility run, has no portable code.
    return item.get_closest_marker("linux_only") or item.path.parent.name == "compatibility"


def pytest_collection_modifyitems(config, items):
    if IS_PORTABLE:
        config.hook.pytest_deselected(items=list(filter(_is_linux_only, items)))
        items[:] = [item for item in items if not _is_linux_only(item)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skip fails in CI: {report.longrepr[2]}"
    return report
