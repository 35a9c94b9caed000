"""Which changed files a session may discard beside a coworker, and which checkouts are its own."""

import random

import pytest

from tests.support.sandbox import write
from tests.support.sessions import Session
from worktreed.hooks.edit_tools import changes_of_tool, line_digest


@pytest.fixture
def me(box, repo):
    box.stand_in(repo, "aider")
    return Session(box, repo)


def may_discard(session, name):
    return session.asks(f"git stash push -u -- {name}") == "none"


def test_a_session_may_discard_and_commit_what_only_it_has_edited(box, repo, me):
    me.edit(repo / "f", "one", "two")
    me.edit(repo / "f", "two", "three")
    me.write(repo / "new/file")
    me.run("echo note > note && sed -i s/three/four/ f && cp -r new copy")
    for command in ("git reset --hard", "git clean -fd", "git add -A && git commit -m x"):
        assert me.asks(command) == "none"
    write(repo / "new/theirs")
    assert [me.asks(each) for each in ("git reset --hard", "git clean -fd")] == ["none", "deny"]


def test_a_file_that_was_changed_before_its_first_edit_is_not_its_own_until_it_is_clean(
    box, repo, me
):
    write(repo / "f", "one\ntheirs\n")
    for old, new in (("one", "two"), ("two", "three")):
        me.edit(repo / "f", old, new)
        assert not may_discard(me, "f")
    box.git(repo, "commit", "-qam", "both")
    me.edit(repo / "f", "three", "four")
    assert may_discard(me, "f")


@pytest.mark.parametrize("change", [lambda f: write(f, "two\ntheirs\n"), lambda f: f.chmod(0o755)])
@pytest.mark.needs_posix_disk("<lambda>1")
def test_a_later_change_by_someone_else_takes_the_file_away_for_good(repo, me, change):
    me.edit(repo / "f", "one", "two")
    change(repo / "f")
    assert not may_discard(me, "f")
    me.edit(repo / "f", "two", "three")
    assert not may_discard(me, "f")


def test_a_change_made_while_the_edit_waited_for_permission_is_noticed(repo, me):
    me.edit(repo / "f", "one", "two", meanwhile=lambda: write(repo / "f", "one\ntheirs\n"))
    assert not may_discard(me, "f")


def test_a_file_that_changes_while_a_command_runs_is_not_the_commands(repo, me):
    me.run("echo mine > new", meanwhile=lambda: write(repo / "f", "theirs\n"))
    assert (may_discard(me, "new"), may_discard(me, "f")) == (True, False)


def test_two_sessions_that_append_to_one_file_at_once_both_lose_it(box, repo, me):
    other = Session(box, repo)
    me.run("echo mine >> f", meanwhile=lambda: other.run("echo theirs >> f"))
    assert (may_discard(me, "f"), may_discard(other, "f")) == (False, False)


def test_an_edit_that_was_refused_or_never_announced_gives_no_file(repo, me):
    call = {"tool_name": "Write", "tool_input": {"file_path": f"{repo}/f", "content": "x\n"}}
    me.send("PreToolUse", tool_use_id="refused", **call)
    write(repo / "f", "x\n")
    assert not may_discard(me, "f")
    me.send("PostToolUse", tool_use_id="unannounced", **call)
    assert not may_discard(me, "f")


@pytest.mark.needs_posix_disk
def test_an_edit_through_a_link_belongs_to_the_file_behind_it(box, repo, me):
    (box.root / "shortcut").symlink_to(repo)
    me.write(box.root / "shortcut/f")
    assert may_discard(me, "f")


@pytest.mark.needs_posix_disk
def test_a_subagent_may_discard_its_own_edits_but_not_its_parents(box, repo):
    parent = Session(box, repo)
    parent.write(repo / "parents")
    parent.write(repo / "both", "one\n")
    subagent = parent.subagent()
    subagent.edit(repo / "both", "one", "two")
    subagent.write(repo / "its")
    subagent.run("perl -e 'system q(echo 1 > output)'")
    denied = [n for n in ("parents", "both", "its", "output") if subagent.asks(f"rm {n}") == "deny"]
    assert denied == ["parents", "both"]
    assert subagent.asks("git add -A && git commit -m all") != "deny"
    assert parent.asks("git clean -f") != "deny"


def test_work_in_a_checkout_is_a_persons_until_the_session_has_edited_there(box, repo):
    session = Session(box, repo)
    session.run("perl -e 1")
    theirs = box.worktree(repo)
    write(theirs / "f", "a person's\n")
    session.run("git status && perl -e 1", theirs)
    assert session.asks("git reset --hard", theirs) == "deny"
    session.write(theirs / "new")
    assert session.asks("git reset --hard", theirs) == "none"


def test_a_command_that_changes_a_clean_checkout_makes_it_the_sessions_own(box, repo):
    session, tree = Session(box, repo), box.worktree(repo)
    session.run("perl -e 'system q(echo formatted > f)'", tree)
    assert session.asks("git checkout .", tree) == "none"


def test_someone_elses_work_does_not_become_its_own_by_being_renamed(box, repo):
    session = Session(box, repo)
    write(repo / "notes", "a person's\n")
    session.run("mv notes renamed")
    box.stand_in(repo, "aider")
    assert not may_discard(session, "renamed")


@pytest.mark.parametrize(
    "command",
    [
        "git worktree add ../made",
        "git clone . ../made",
        "perl -e 'system q(git clone . ../made)'",
    ],
)
@pytest.mark.needs_posix_disk
def test_a_checkout_that_the_session_created_is_its_own(box, repo, command):
    session = Session(box, repo)
    session.run(command)
    write(box.root / "made/f", "by its build\n")
    assert session.asks("git -C ../made reset --hard") == "none"


@pytest.mark.parametrize(
    ("tool_input", "after"),
    [
        ({"file_path": "f", "content": "new\n"}, "new\r\n"),
        ({"file_path": "f", "old_string": "a\nb", "new_string": "c"}, "c\r\na\r\n"),
        ({"file_path": "f", "old_string": "a", "new_string": "c", "replace_all": True}, "c\nb\nc"),
        ({"file_path": "f", "edits": [{"old_string": "b", "new_string": "c"}]}, "a\nc\na\n"),
        ({"command": "*** Begin Patch\n*** Update File: f\n@@\n a\n-b\n+c\n"}, "a\nc\na\n"),
        ({"command": "*** Begin Patch\n*** Add File: f\n+c\n*** End Patch\n"}, "c\n"),
    ],
)
def test_the_result_of_an_edit_is_predicted_whatever_the_line_endings(tool_input, after):
    (change,) = changes_of_tool(tool_input)
    expected = change.expected_digest("a\r\nb\r\na\r\n")
    assert (change.path, expected) == ("f", line_digest(after))
    assert expected != line_digest(after + "\ntheirs\n")


@pytest.mark.parametrize("seed", range(2))
def test_a_session_may_discard_a_file_exactly_when_all_of_its_changes_are_its_own(box, repo, seed):
    rng, names = random.Random(seed), ("a", "b")
    for name in names:
        box.commit(repo, name, "start\n")
    box.stand_in(repo, "aider")
    sessions = {"one": Session(box, repo), "two": Session(box, repo)}
    for step in range(25):
        name, actor = rng.choice(names), rng.choice(["one", "one", "two", "person", "git", "git"])
        path, line = repo / name, f"{actor} {step}"
        if actor == "git":
            box.git(
                repo, *rng.choice([("commit", "-qm", "x"), ("checkout",)]), "--", name, check=False
            )
        elif actor == "person":
            write(path, f"{path.read_text()}{line}\n")
        elif rng.random() < 0.5:
            sessions[actor].edit(path, "start\n", f"start\n{line}\n")
        else:
            sessions[actor].run(f"echo {line} >> {name}")
        # Each line names its author, so git's diff says whose work is uncommitted.
        added = [
            each for each in box.git(repo, "diff", "-U0", name).split("\n")[4:] if each[0] == "+"
        ]
        authors = {each[1:].split()[0] for each in added}
        for who, session in sessions.items():
            assert may_discard(session, name) == (authors <= {who}), (step, who, authors)


def test_staging_by_name_stops_only_at_a_file_that_just_another_session_has_edited(box, repo, me):
    other = Session(box, repo)
    other.write(repo / "src/theirs")
    other.write(repo / "src/both", "one\n")
    me.edit(repo / "src/both", "one", "two")
    write(repo / "src/unknown")
    assert me.asks("git add src/both src/unknown && git commit -m x -- src/both") == "none"
    assert [me.asks(f"git add {each}") for each in ("src", "src/t*", "src/theirs")] == ["deny"] * 3
    box.git(repo, "add", "src")
    assert me.asks("git commit -m x -- src") == "deny"
    box.git(repo, "commit", "-qm", "all")
    write(repo / "src/theirs", "changed by a formatter\n")
    assert me.asks("git add src") == "none"


@pytest.mark.parametrize(
    "command",
    [
        "touch new; git stash; git stash drop",
        "git stash list | cut -d: -f1 | xargs -n1 git stash drop",
        "git reflog expire --expire=now --all",
        "git reflog delete --updateref --rewrite 'stash@{0}'",
        "git update-ref -d refs/stash",
    ],
)
def test_no_way_of_dropping_a_coworkers_stash_entry_passes(box, repo, me, command):
    write(repo / "f", "theirs\n")
    box.git(repo, "stash")
    assert me.asks(command) == "deny"
    box.run("sh", "-c", command, cwd=repo)
    assert box.git(repo, "stash", "list") == ""


def test_a_stash_entry_is_its_own_only_if_no_other_appeared_with_it(box, repo, me):
    def coworker_stashes():
        write(repo / "f", "theirs\n")
        box.git(repo, "stash")

    coworker_stashes()
    me.write(repo / "mine")
    me.run("git stash push -u -- mine")
    assert [me.asks(f"git stash drop {n}") for n in (0, 1)] == ["none", "deny"]
    me.write(repo / "more")
    box.commit(repo, "other")
    me.run("git stash push -u -- more", meanwhile=coworker_stashes)
    assert me.asks("git stash drop") == "deny"


def test_a_worktree_that_a_person_adds_while_a_command_runs_is_not_the_sessions(box, repo):
    session = Session(box, repo)
    session.run("perl -e 1", meanwhile=lambda: write(box.worktree(repo) / "f", "a person's\n"))
    assert session.asks("git -C ../w reset --hard") == "deny"


def test_a_file_that_appears_after_a_command_has_deleted_nothing_is_not_its_own(repo, me):
    me.run("rm -f notes && perl -e 1", meanwhile=lambda: write(repo / "notes"))
    assert not may_discard(me, "notes")
