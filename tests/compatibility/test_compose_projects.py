"""A worktree that a release set up may have containers running under the name that it had."""

from pathlib import Path

import pytest

from tests.ports.test_compose import CONFIG, project_of_run, seen_by, use_compose
from tests.provision.projects import needs
from tests.support.sandbox import write

pytestmark = needs("docker-compose", "direnv")


def set_up_by(release, box, repo):
    ran = release.ctl(box, repo, "--no-daemon", "create", "t", "--setup")
    return Path(ran.stdout.strip())


@pytest.mark.parametrize("edited", [False, True])
def test_a_project_that_was_the_worktrees_own_keeps_its_name(box, repo, release, edited):
    use_compose(box, repo, ".env" if edited else None)
    tree = set_up_by(release, box, repo)
    if edited:
        (tree / ".env").unlink()
        write(tree / ".env", "COMPOSE_PROJECT_NAME=mine\n")
    name = release.ctl(box, repo, "--no-daemon", "run", "t", "--", *CONFIG).json["name"]
    assert name == ("mine" if edited else "t") == project_of_run(box, tree)
    assert "Compose" not in box.ctl(repo, "remove", "t", "--force").stderr
    assert seen_by(box, "preRemove")["name"] == name


def test_a_shared_project_is_spared_by_teardown_and_named(box, repo, release):
    use_compose(box, repo, ".env")
    set_up_by(release, box, repo)
    assert seen_by(box, "postSetup")["name"] == "shop"
    for command in (["run", "t", "--", "true"], ["remove", "t"]):
        ran = box.ctl(repo, *command)
        assert ran.status == 0
        assert "Containers that it started as shop are left running" in ran.stderr
    assert seen_by(box, "preRemove")["name"].startswith("repo-t-")
