"""The trash's size is the space that emptying it frees, and `status` warns when that is large."""

import os
import re
import shlex

import pytest

from tests.support.sandbox import write

MB = 1 << 20


def remove_with(box, client, repo, name, megabytes=0, links=()):
    tree = box.worktree(repo, name)
    (tree / "x.db").write_bytes(os.urandom(megabytes * MB))
    for number, file in enumerate(links):
        os.link(file, tree / f"{number}.db")
    client.call("remove", path=repo, id=name, force=True)


def test_status_and_doctor_name_the_largest_entries_and_delete_none(box, repo, client):
    box.git(repo, "config", "worktreed.trashSize", "4m")
    remove_with(box, client, repo, "small", 1)
    remove_with(box, client, repo, "medium", 2)
    assert client.call("status", path=repo)["warnings"] == []
    remove_with(box, client, repo, "large", 3)
    (warning,) = client.call("status", path=repo)["warnings"]
    assert re.search(r"holds 6\.\d MB.* large@3 \(3\.\d MB\), medium@2 .*, small@1 ", warning)
    for options in ([], ["--all-repos"], ["--no-daemon"]):
        assert warning in box.ctl(repo, "status", *options).stderr
    assert box.ctl(repo, "status", "--json").json["warnings"] == [warning]
    (check,) = (c for c in box.ctl(repo, "doctor", "--json").json["checks"] if c["name"] == "trash")
    assert (check["status"], f"{check['detail']}; {check['fix']}") == ("warn", warning)
    assert "trash" not in "".join(client.call("list", path=repo)["recommendations"])

    client.call("cleanup", path=repo)
    assert len(client.call("trash.list", path=repo)["entries"]) == 3
    assert client.call("status", path=repo)["warnings"] == [warning]
    _, *command = shlex.split(warning.split("`")[1])
    assert box.ctl(box.home, *command, "large@3").status == 0
    assert client.call("status", path=repo)["warnings"] == []
    box.git(repo, "branch", "-D", "large")
    remove_with(box, client, repo, "large")
    assert client.call("status", path=repo)["warnings"] == []


def test_status_remembers_sizes_unless_it_is_fresh(box, repo, client):
    box.git(repo, "config", "worktreed.trashSize", "1m")
    remove_with(box, client, repo, "w")
    assert client.call("status", path=repo)["warnings"] == []
    (repo / ".git/worktreed/trash/1/tree/x.db").write_bytes(os.urandom(2 * MB))
    assert box.ctl(repo, "--no-daemon", "status").stderr == ""
    assert "w@1" in box.ctl(repo, "--no-daemon", "status", "--fresh").stderr
    (remembered,) = (box.state / "trash-sizes").iterdir()
    write(remembered, "rubbish")
    assert "w@1" in box.ctl(repo, "--no-daemon", "status").stderr


def test_an_invalid_level_is_reported_and_stops_nothing(box, repo, client):
    box.git(repo, "config", "worktreed.trashSize", "lots")
    remove_with(box, client, repo, "w", 1)
    assert client.call("status", path=repo)["warnings"] == []
    assert "worktreed.trashSize is set to 'lots'" in box.ctl(repo, "doctor").stdout


@pytest.mark.needs_posix_disk
def test_a_file_counts_once_and_only_if_all_its_links_are_in_the_trash(box, repo, client):
    def megabytes():
        return [each["bytes"] // MB for each in client.call("trash.list", path=repo)["entries"]]

    (cached := box.root / "cached").write_bytes(os.urandom(3 * MB))
    remove_with(box, client, repo, "a", 1, [cached, cached])
    remove_with(box, client, repo, "b", 1, [cached])
    assert megabytes() == [1, 1]
    cached.unlink()
    assert megabytes() == [4, 1]
    assert client.call("cleanup", path=repo)["trashBytes"] // MB == 5
    assert client.call("trash.empty", path=repo, id="b")["bytes"] // MB == 1
    assert megabytes() == [4]
