import json

import pytest

from tests.support.sandbox import write


class Commands:
    """Writes a repository's commands, and tells which have run."""

    def __init__(self, box, repo):
        self._repo, self._log = repo, write(box.root / "ran", "")

    def noting(self, word):
        return f"echo {word} $WORKTREE_ID >> {self._log}"

    def write(self, checkout=None, **texts):
        file = (checkout or self._repo) / ".worktree.yml"
        return write(file, f"commands: {json.dumps(texts)}\n")

    def write_both(self):
        return self.write(setup=self.noting("setup"), teardown=self.noting("teardown"))

    @property
    def ran(self):
        return self._log.read_text().splitlines()


@pytest.fixture
def commands(box, repo):
    return Commands(box, repo)


@pytest.fixture(params=[[], ["--no-daemon"]], ids=["daemon", "in-process"])
def mode(request):
    return request.param
