"""The guard lets an agent rewind its own checkout, and none that has a person's work."""

from tests.support.hooks import ask
from tests.support.sandbox import write
from tests.support.sessions import Session


def test_a_rewind_is_denied_only_where_it_could_discard_a_persons_work(box, repo):
    own, persons, _ = (box.worktree(repo, name) for name in ("own", "persons", "clean"))
    for tree in (repo, own, persons):
        write(tree / "notes", "written by hand\n")
    session = Session(box, own)
    expected = {
        "worktreectl rewind": "none",
        "worktreectl rewind --to 2": "none",
        "worktreectl rewind --to 2 own": "none",
        "worktreectl rewind clean": "none",
        "worktreectl rewind no-such-worktree": "none",
        "worktreectl rewind persons --list": "none",
        "worktreectl rewind persons --to 1 --dry-run": "none",
        "worktreectl rewind persons --help": "none",
        "worktreectl rewind persons": "deny",
        "worktreectl rewind --to 2 persons": "deny",
        "worktreectl rewind --json -- persons": "deny",
        f"worktreectl rewind {repo}": "deny",
        f"worktreectl -C {persons} rewind": "deny",
        "worktreectl run persons -- worktreectl rewind": "deny",
        'worktreectl rewind "$(cat name)"': "deny",
        f"cd {persons} && worktreectl rewind": "deny",
    }
    assert {command: session.asks(command) for command in expected} == expected
    _, said = ask(box, session.host, "worktreectl rewind persons", own, **session.fields)
    assert f"(notes) in {persons}, which is not a checkout of yours" in said


def test_a_checkout_in_which_the_session_has_edited_is_its_own(box, repo):
    other = box.worktree(repo, "other")
    write(other / "notes", "written by hand\n")
    session = Session(box, repo)
    assert session.asks("worktreectl rewind other") == "deny"
    session.write(other / "mine")
    assert session.asks("worktreectl rewind other") == "none"
