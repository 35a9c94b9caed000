"""What a landing leaves behind does not trip up the commands that follow it."""

import json
import shlex

from tests.landing.scene import land, task, tip
from tests.support.sandbox import write
from tests.support.users import without_privileges


def test_the_hint_to_undo_works_in_the_shell_whose_worktree_has_landed(box, repo):
    tree, before = task(box, repo), tip(box, repo)
    follow_hint = """eval "$(worktreectl land 2>&1 | sed -n 's/^hint: to take it back: //p')" """
    ran = box.run("sh", "-c", f"{follow_hint} && pwd -P", cwd=tree)
    assert ran.stdout.splitlines()[-2:] == [f"Worktree 'w' restored to {tree}", str(tree)]
    assert tip(box, repo) == before


def test_a_purge_deletes_what_a_check_made_read_only_and_follows_no_link(box, repo):
    outside = write(box.root / "outside/file")
    link = f"ln -s {shlex.quote(str(outside.parent))} out/link"
    box.git(repo, "config", "worktreed.check", f"mkdir out && {link} && chmod 500 out")
    land(box, task(box, repo), "--no-daemon")
    box.run(*without_privileges("worktreectl", "uninstall", "all", "--purge"), cwd=repo)
    assert (box.state.exists(), outside.exists()) == (False, True)


def test_a_landing_deletes_the_trash_that_has_expired(box, repo):
    land(box, repo, task(box, repo, "old").name)
    (file,) = repo.glob(".git/worktreed/trash/*/entry.json")
    entry = json.loads(file.read_text())
    file.write_text(json.dumps({**entry, "removedAt": entry["removedAt"] - 8 * 86400}))
    land(box, repo, task(box, repo, "new").name)
    entries = box.ctl(repo, "trash", "list", "--json").json["entries"]
    assert [each["id"] for each in entries] == ["new"]
