"""The `pullRequest` field, through the real gh and glab."""

import json
import sys
import time

import pytest

from tests.support.dashboard import Viewer
from tests.support.forge import TOKEN, GitLab
from tests.support.oracle import files_containing
from tests.support.processes import DEADLINE_S
from tests.support.sandbox import script, write

# Without `--pr`, a command waits only briefly for the forge, and gh is slow on a loaded machine.
PATIENT_CLIENT = f"""
from worktreectl.main import main
from worktreed.forge import answer_cache
answer_cache._BRIEF_WAIT_S = {DEADLINE_S}
main()
"""


def rows(box, forge, *args, env=None):
    ran = box.ctl(forge.clone, "status", "--json", *args, env=env)
    assert ran.status == 0, ran
    return {row["id"]: row for row in ran.json["worktrees"]}


def requests(box, forge, *args, env=None):
    return {id: row["pullRequest"] for id, row in rows(box, forge, "--pr", *args, env=env).items()}


def pushed(box, forge, number, name, **fields):
    tree = box.worktree(forge.clone, name)
    box.commit(tree, name)
    return tree, forge.open_from(number, tree, **fields)


def age_answers(box, seconds):
    for path in (box.state / "pull-requests").glob("*.json"):
        answer = json.loads(path.read_text())
        write(path, json.dumps({**answer, "answeredAt": answer["answeredAt"] - seconds}))


def test_one_cached_call_covers_every_worktree(box, forge):
    pushed(box, forge, 1, "a", checks="passed", review="approved")
    pushed(box, forge, 2, "b", checks="failed", review="changes_requested", draft=True)
    pushed(box, forge, 3, "c", checks="pending", review="required")
    pushed(box, forge, 4, "d", checks="needs_approval")
    pushed(box, forge, 5, "e", state="closed", ended_at=time.time())
    box.worktree(forge.clone, "none")
    forge.open(6, "main", fork="alice/app")
    box.ctl(forge.clone, "create", "pr:6")
    forge.calls.clear()
    assert not any(row["pullRequest"] for row in rows(box, forge).values())
    assert forge.calls == []

    found = requests(box, forge)
    assert found["a"]["url"] == forge.page_url(1)
    fields = "number", "state", "checks", "review"
    assert {id: each and tuple(map(each.get, fields)) for id, each in found.items()} == {
        "clone": None,
        "a": (1, "open", "passed", "approved"),
        "b": (2, "draft", "failed", "changes_requested"),
        "c": (3, "open", "pending", "required"),
        "d": (4, "open", "needs_approval", None),
        "e": (5, "closed", None, None),
        "none": None,
        "pr-6": (6, "open", None, None),
    }
    assert requests(box, forge, "--no-daemon") == found
    assert "#4 checks need approval" in box.ctl(forge.clone, "status", "--pr").stdout
    listed = box.ctl(forge.clone, "list", "--pr").stdout
    assert f"Pull request: #1 checks passed, approved: {forge.page_url(1)}" in listed
    assert len(forge.calls) == 1
    assert files_containing(box.state, TOKEN) == []


def test_an_answer_is_renewed_when_it_is_old_or_lacks_a_branch_or_on_demand(box, github):
    _, request = pushed(box, github, 1, "a", checks="pending")
    requests(box, github, "--no-daemon")
    request.checks = "passed"
    age_answers(box, 61)
    assert requests(box, github)["a"]["checks"] == "passed"
    request.checks = "failed"
    assert requests(box, github, "--fresh")["a"]["checks"] == "failed"
    pushed(box, github, 2, "b")
    assert requests(box, github)["b"]["number"] == 2
    assert len(github.calls) == 4


def test_concurrent_callers_share_one_call(box, github, client):
    pushed(box, github, 1, "a")
    github.may_answer.clear()
    clients = [box.connect() for _ in range(4)]
    for each in clients:
        each.begin("list", path=github.clone, pr=True, callerEnv=box.env)
    assert github.was_called.wait(DEADLINE_S)
    github.may_answer.set()
    for each in clients:
        assert each.receive()["result"]["worktrees"][1]["pullRequest"]["number"] == 1
    assert len(github.calls) == 1


def test_a_request_from_a_fork_is_not_that_of_a_local_branch_of_the_same_name(box, forge):
    tree = box.worktree(forge.clone, "topic")
    box.commit(tree)
    forge.open(1, "topic", fork="alice/app")
    forge.open(2, "main", fork="alice/app")
    assert requests(box, forge) == {"clone": None, "topic": None}

    box.git(tree, "remote", "add", "mine", f"git@{forge.host}:Me/app.git")
    box.git(tree, "config", "remote.pushDefault", "mine")
    forge.open(3, "topic", fork="me/app")
    forge.open(4, "topic", fork="bob/app")
    assert requests(box, forge, "--fresh")["topic"]["number"] == 3


def test_a_reused_name_does_not_inherit_a_merged_request(box, forge):
    tree, request = pushed(box, forge, 1, "topic")
    forge.merge_with_changes(request)
    box.git(forge.clone, "pull", "-q")
    box.commit(tree, "follow-up")
    row = rows(box, forge, "--pr")["topic"]
    assert (row["pullRequest"]["state"], row["status"]) == ("merged", "ACTIVE")

    box.git(tree, "reset", "-q", "--hard", "main")
    box.commit(tree, "other work")
    row = rows(box, forge, "--pr")["topic"]
    assert (row["pullRequest"], row["status"]) == (None, "ACTIVE")


@pytest.mark.parametrize("was_fetched", [True, False])
def test_a_new_branch_does_not_inherit_a_merged_request(box, github, was_fetched):
    request = github.open(1, "topic", state="merged", ended_at=time.time() - 3600)
    request.merge_commit = request.head
    if was_fetched:
        # After a fast-forward merge, the new branch starts at exactly the request's commit.
        box.git(github.clone, "pull", "-q", "origin", "topic")
    tree = box.worktree(github.clone, "topic")
    for _ in range(2):
        row = rows(box, github, "--pr")["topic"]
        assert (row["pullRequest"], row["status"]) == (None, "ACTIVE")
        box.commit(tree)


def test_a_request_merged_at_the_tip_is_merged_once_its_merge_is_fetched(box, forge):
    tree, request = pushed(box, forge, 1, "topic")
    forge.merge_with_changes(request)
    row = rows(box, forge, "--pr")["topic"]
    assert (row["pullRequest"]["state"], row["status"]) == ("merged", "ACTIVE")

    box.git(forge.clone, "pull", "-q", "--prune")
    assert rows(box, forge)["topic"]["attention"] == ["base_conflict"]
    row = rows(box, forge, "--pr")["topic"]
    assert (row["status"], row["mergedInto"], row["attention"]) == ("MERGED", "main", ["merged"])
    assert rows(box, forge)["topic"]["status"] == "ACTIVE"

    removed = box.ctl(forge.clone, "cleanup", "--all", "--pr", "--json").json["removed"]
    assert [each["reason"] for each in removed] == ["Pull request merged into main"]
    assert box.git(forge.clone, "branch", "--list", "topic") == ""
    box.git(forge.clone, "reflog", "expire", "--expire=now", "--all")
    box.git(forge.clone, "gc", "-q", "--prune=now")
    box.ctl(forge.clone, "undo")
    assert box.git(tree, "rev-parse", "topic") == request.head


def test_the_advice_to_remove_a_merged_request_works(box, github):
    github.merge_with_changes(pushed(box, github, 1, "topic")[1])
    box.git(github.clone, "pull", "-q", "--prune")
    assert box.ctl(github.clone, "remove", "topic", "--delete-branch").code == "UNSAVED_WORK"
    listing = box.ctl(github.clone, "list", "--pr", "--json").json
    # The two checkouts may share a port offset, which gets advice of its own.
    (advice,) = (each for each in listing["recommendations"] if "Port offset" not in each)
    assert box.ctl(github.clone, *advice.partition("worktreectl ")[2].split()).status == 0
    assert box.git(github.clone, "branch", "--list", "topic") == ""


def test_other_commands_never_ask_the_forge(box, github):
    tree, _ = pushed(box, github, 1, "a")
    box.git(github.clone, "config", "worktreed.pullRequests", "true")
    box.serve()
    for args in ("doctor", "statusline", "verdict", "diff", "status --no-pr", "create b", "rm b"):
        box.ctl(tree, *args.split())
    assert (github.calls, (box.state / "pull-requests").exists()) == ([], False)
    argv = sys.executable, "-c", PATIENT_CLIENT, "status", "--json", "--no-daemon"
    assert box.run(*argv, cwd=github.clone).json["worktrees"][1]["pullRequest"]["number"] == 1


def test_cleanup_never_removes_on_the_word_of_the_cache(box, github):
    tree, request = pushed(box, github, 1, "topic")
    github.merge_with_changes(request)
    box.git(github.clone, "pull", "-q", "--prune")
    box.git(github.clone, "config", "worktreed.pullRequests", "true")
    assert rows(box, github, "--pr")["topic"]["status"] == "MERGED"
    github.fixed_reply = 502, {"message": "Bad gateway"}
    for args, warning in (((), "Bad gateway"), (("--no-fetch",), "with --no-fetch")):
        result = box.ctl(github.clone, "cleanup", "--all", "--json", *args).json
        assert (result["removed"], warning in result["warnings"][0]) == ([], True)
    assert len(github.calls) == 2

    github.fixed_reply = None
    write(tree / "unsaved")
    kept = box.ctl(github.clone, "cleanup", "--all", "--json").json["kept"]
    assert [each["code"] for each in kept] == ["WORKTREE_DIRTY"]


@pytest.mark.parametrize("fate", ["stays", "deleted", "rewound"])
def test_a_merge_into_another_branch_counts_only_while_the_remote_has_it(box, github, fate):
    parent = github.open(1, "parent")
    _, request = pushed(box, github, 2, "topic")
    request.base = "parent"
    github.merge_with_changes(request)
    box.git(github.clone, "fetch", "-q", "--prune")
    if fate != "stays":
        change = (
            ["-d", "refs/heads/parent"] if fate == "deleted" else ["refs/heads/parent", parent.head]
        )
        box.git(github.origin, "update-ref", *change)
    box.ctl(github.clone, "cleanup", "--all", "--pr")
    assert (box.git(github.clone, "branch", "--list", "topic") == "") == (fate == "stays")
    assert len(github.calls) == 1


def test_a_commit_that_was_reset_away_keeps_a_merged_request_from_counting(box, github):
    tree, request = pushed(box, github, 1, "topic")
    github.merge_with_changes(request)
    box.git(github.clone, "pull", "-q")
    box.commit(tree, "never pushed")
    box.git(tree, "reset", "-q", "--hard", request.head)
    assert rows(box, github, "--pr")["topic"]["status"] == "ACTIVE"


def test_a_failed_lookup_says_why_and_is_only_that_callers(box, forge):
    pushed(box, forge, 1, "a")
    assert requests(box, forge)["a"]["state"] == "open"
    without_program = box.root / "only-git"
    script(without_program / "git", f'PATH={forge.path_without_program} exec git "$@"')
    for env, reason in [
        ({"PATH": without_program}, f"{forge.program} is not on PATH"),
        ({forge.token_variable: None}, f"{forge.program} is not logged in"),
        ({forge.token_variable: "revoked"}, "is not logged in"),
        ({forge.token_variable: "revoked"}, "is not logged in"),
    ]:
        found = requests(box, forge, env=env)["a"]
        assert (found["state"], reason in found["reason"]) == ("unknown", True), found
    assert requests(box, forge)["a"]["state"] == "open"
    assert list(filter(None, forge.calls)) == [TOKEN, "revoked"]

    # The daemon was started with the token, which is not for a client that sends none.
    found = box.connect().call("list", path=forge.clone, pr=True)["worktrees"][1]["pullRequest"]
    assert "logged in" in found["reason"]
    assert forge.calls.count(TOKEN) == 1


def test_a_failure_is_forgotten_soon(box, github):
    pushed(box, github, 1, "a")
    github.fixed_reply = 502, {"message": "Bad gateway"}
    ran = box.ctl(github.clone, "status", "--pr", "--no-daemon")
    assert "PR unknown" in ran.stdout
    assert "Pull requests are unknown: gh: Bad gateway" in ran.stderr
    github.fixed_reply = None
    age_answers(box, 31)
    assert requests(box, github)["a"]["state"] == "open"


def test_replies_that_are_no_answer_never_read_as_no_request(box, github):
    pushed(box, github, 1, "a")
    limited = {"type": "RATE_LIMITED", "message": "slow\x1b[2J down\n[bold]"}
    for reply in (
        b"<html>",
        {},
        {"data": {"project": None}},
        {"data": {"project": {"branch0": {"nodes": [{"number": "x"}]}}}},
        {"data": {"project": {"branch0": {"nodes": [], "pageInfo": {"hasNextPage": True}}}}},
        {"errors": [limited]},
    ):
        github.fixed_reply = 200, reply
        found = requests(box, github, "--fresh")["a"]
        assert (found["state"], found["reason"].isprintable()) == ("unknown", True), reply
    github.stop()
    assert "connect" in requests(box, github, "--fresh")["a"]["reason"]
    box.git(github.clone, "remote", "set-url", "origin", github.origin)
    assert "neither GitHub nor GitLab" in requests(box, github)["a"]["reason"]


def test_checks_that_the_login_may_not_read_are_unknown(box, github):
    node = github.node(pushed(box, github, 1, "a", checks="passed")[1])
    node["commits"]["nodes"][0]["commit"]["checkSuites"] = None
    error = {"message": "Not accessible", "path": ["project", "branch0", "nodes", 0, "commits"]}
    github.fixed_reply = (
        200,
        {"data": {"project": {"branch0": {"nodes": [node]}}}, "errors": [error]},
    )
    found = requests(box, github)["a"]
    assert (found["state"], found["checks"]) == ("open", "unknown")


def test_text_on_its_way_to_and_from_a_forge_stays_text(box, forge):
    pushed(box, forge, 1, 'a"}$(x){', url="https://x.localhost/\u202e\n")
    pushed(box, forge, 2, "b", url="javascript:alert(1)")
    found = filter(None, requests(box, forge).values())
    assert [(each["number"], each["url"]) for each in found] == [(1, None), (2, None)]


def test_a_token_in_the_environment_goes_only_to_the_host_that_it_is_for(box):
    gitlab = GitLab(box)
    pushed(box, gitlab, 1, "a")
    not_named = {"GITLAB_HOST": None}
    assert "not logged in" in requests(box, gitlab, env=not_named)["a"]["reason"]
    assert gitlab.calls == []

    # A login counts at once, although the failure is still remembered.
    write(gitlab.config, gitlab.config.read_text() + f"    token: {TOKEN}\n")
    assert requests(box, gitlab, env=not_named)["a"]["number"] == 1
    box.git(gitlab.clone, "remote", "set-url", "origin", "https://other.localhost/acme/app")
    assert "logged in to other.localhost" in requests(box, gitlab)["a"]["reason"]


def test_a_host_can_have_another_name_in_sshs_configuration(box, github):
    pushed(box, github, 1, "a")
    box.git(github.clone, "remote", "set-url", "origin", "git@work:acme/app.git")
    # The real ssh reads the home in /etc/passwd, whatever HOME says.
    script(box.root / "bin/ssh", f'test "$*" = "-G work" && echo hostname {github.host}')
    found = requests(box, github, env={"PATH": f"{box.root / 'bin'}:{box.env['PATH']}"})
    assert found["a"]["number"] == 1


def test_a_silent_forge_times_out_once(box, github):
    pushed(box, github, 1, "a")
    github.may_answer.clear()
    found = requests(box, github, env={"WORKTREED_FORGE_TIMEOUT": "0.2"})["a"]
    assert "did not answer in 0.2 s" in found["reason"]
    assert requests(box, github, "--no-daemon")["a"] == found


def test_nothing_waits_for_a_silent_forge_and_subscribers_get_its_answer(box, github):
    tree, request = pushed(box, github, 1, "a")
    github.merge_with_changes(request)
    box.git(github.clone, "pull", "-q")
    box.git(github.clone, "config", "worktreed.pullRequests", "true")
    github.may_answer.clear()
    client = box.serve()
    first = client.call("subscribe", path=github.clone, callerEnv=box.env)["worktrees"][1]
    assert first["pullRequest"]["state"] == "unknown"
    assert github.was_called.wait(DEADLINE_S)

    assert rows(box, github)["a"]["pullRequest"]["reason"] == "the forge has not answered yet"

    def next_row_with(condition):
        while not condition(row := client.receive()["params"]["worktrees"][1]):
            pass
        return row

    write(tree / "edit")
    next_row_with(lambda row: row["dirtyCount"] == 1)
    assert len(github.calls) == 1
    github.may_answer.set()
    assert next_row_with(lambda row: row["pullRequest"]["number"] == 1)["status"] == "MERGED"


def test_watch_asks_with_the_login_of_its_user(box, github):
    pushed(box, github, 1, "a")
    box.serve()
    watch = box.popen("worktreectl", "watch", "--pr", cwd=github.clone)
    events = (json.loads(line)["worktrees"][1]["pullRequest"] for line in watch.stdout)
    assert next(each for each in events if "not answered" not in str(each))["number"] == 1


@pytest.mark.anyio
async def test_the_dashboard_shows_the_request(box, github):
    pushed(box, github, 1, "a", checks="failed")
    box.git(github.clone, "config", "worktreed.pullRequests", "true")
    box.serve()
    async with Viewer.open(github.clone, box.env, (100, 40)) as viewer:
        await viewer.select("a")
        await viewer.until(f"#1 checks failed: {github.page_url(1)}")
