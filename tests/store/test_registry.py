"""Which repositories worktreed knows."""

import json
import shutil

import pytest

from tests.support.sandbox import write


def registered(box, *flags):
    return box.ctl(box.root, "repos", *flags).stdout.splitlines()


def test_a_first_request_registers_the_repository_and_a_restart_keeps_it(box, repo):
    box.ctl(box.worktree(repo), "precheck")
    box.ctl(other := box.repo("other"), "precheck", "--no-daemon")
    box.ctl(repo, "daemon", "stop")
    assert registered(box) == [str(other), str(repo)]
    assert len(box.log("daemon.started")) == 2


def test_only_one_registered_by_name_outlasts_being_unused(box, repo, client):
    client.precheck(box.repo("passing"))
    assert box.ctl(box.root, "register", "repo").stdout == f"Registered {repo}\n"
    file = box.state / "registry.json"
    saved = json.loads(file.read_text())
    for entry in saved["repos"]:
        entry["lastUsed"] -= 31 * 86400
    file.write_text(json.dumps(saved))
    assert registered(box) == [str(repo)]
    client.precheck(repo)
    assert client.call("repos")["repos"][0]["pinned"]


def test_unregister_stops_the_watching_until_the_next_request(box, repo, client):
    client.warm(repo)
    assert box.ctl(repo, "unregister").status == 0
    assert client.call("daemon.status")["repos"] == []
    assert box.ctl(repo, "unregister").code == "NOT_FOUND"
    client.warm(repo)
    assert registered(box) == [str(repo)]


def test_a_deleted_repository_is_named_in_the_listing_and_can_be_unregistered(box, repo, client):
    client.warm(gone := box.repo("gone"))
    client.warm(box.worktree(repo))
    shutil.rmtree(gone)
    listing = box.ctl(box.root, "list", "--all-repos", "--json").json
    assert [entry["id"] for entry in listing["worktrees"]] == ["repo", "w"]
    assert f"The repository {gone} cannot be listed" in listing["recommendations"][0]
    as_markdown = box.ctl(box.root, "list", "--all-repos", "--format", "markdown")
    assert as_markdown.stderr == f"warning: {listing['recommendations'][0]}\n"
    assert box.ctl(box.root, "unregister", gone).status == 0
    assert registered(box) == [str(repo)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [("{broken", "is damaged"), ('{"format": 2, "other": 1}', "a newer worktreed")],
)
def test_a_registry_that_cannot_be_read_is_kept_and_stops_no_query(box, repo, content, cause):
    file = write(box.state / "registry.json", content)
    assert box.ctl(repo, "precheck").status == 0
    for command in ("repos", "register"):
        assert cause in box.ctl(repo, command).stderr
    assert file.read_text() == content


def test_registrations_that_arrive_together_all_succeed(box, repo, client):
    client.warm(repo)
    clients = [client, *(box.connect() for _ in range(9))]
    for each in clients * 15:
        each.begin("register", path=repo)
    answers = [each.receive() for each in clients * 15]
    assert [answer["error"] for answer in answers if "error" in answer] == []
