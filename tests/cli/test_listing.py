"""How `list` looks."""

import os
import re
import time

from tests.support.sandbox import days_ago, write
from tests.support.terminal import Terminal
from worktreed.worktrees.port_offsets import default_offset

HOSTILE = "\x1b[31m[bold]red | <b>*x*\u202e"


def test_blocks_are_the_default_when_piped(box, client):
    clone, _ = box.clone()
    box.commit(clone, message="update deps", env=days_ago(1.5 / 24))
    tree = box.worktree(clone, "clone/.claude/worktrees/typo", "fix/typo", env=days_ago(4))
    box.commit(tree, message="fix a typo", env=days_ago(3.5))
    os.utime(write(tree / "new"), (time.time() - 3.2 * 86400,) * 2)
    write(clone / ".git/info/exclude", ".claude\n")
    offsets = [default_offset(str(path)) for path in (clone, tree)]
    assert box.ctl(tree, "list").stdout.startswith(f"""\
Active worktrees:

  main (main working tree)
    {clone}
    Clean | 1 ahead | Last commit: 1h ago "update deps"
    Ports: offset {offsets[0]}

  fix/typo
    .claude/worktrees/typo
    1 modified file | no remote | Last commit: 3d ago "fix a typo"
    Ports: offset {offsets[1]}
    ⚠ Stale (no commits in 3+ days)

Recommendations:
  - Worktree typo is stale, with no commit for 3 days. Consider closing it: worktreectl remove typo
  - Worktree typo has uncommitted changes. Consider committing them.
""")


def test_with_nothing_to_show_it_says_so(box, repo, client):
    assert box.ctl(repo, "list", "--all-repos").stdout == "No repositories are registered.\n"
    assert "No additional worktrees found" in box.ctl(repo, "list").stdout
    assert box.ctl(repo, "list", "--stale").stdout == "No stale worktrees found.\n"


def test_markdown_gives_the_time_in_the_callers_zone(box, repo, client):
    box.commit(box.worktree(repo, branch="a|b"), env={"GIT_COMMITTER_DATE": "2020-04-07T10:30:00Z"})
    rows = box.ctl(repo, "list", "--format", "markdown", env={"TZ": "XXX-2"}).stdout.splitlines()
    assert rows[:2] == ["| ID | Branch | Status | Last Commit | Age |", "| --- " * 5 + "|"]
    assert re.fullmatch(r"\| w \| a\\\|b \| STALE \| 2020-04-07 12:30 \| \d+d \|", rows[3])
    assert "10:30" in box.ctl(repo, "list", "--format", "markdown").stdout


def test_a_terminal_gets_a_table_that_fits_and_colour_unless_declined(box, repo, on_terminal):
    box.worktree(repo, "名前" * 20, "feature/" + "long-" * 20 + "name")
    assert "\x1b[32m" in on_terminal(repo, "list")
    rows = on_terminal(repo, "list", NO_COLOR="1").splitlines()[:3]
    assert rows[0].split() == ["ID", "BRANCH", "STATUS", "DIRTY", "SYNC", "AGE", "PORT", "NOTES"]
    assert all("ACTIVE" in row and "\x1b" not in row for row in rows[1:])
    assert max(len(row) + len(re.findall("[名前]", row)) for row in rows) <= 80
    assert "\x1b" not in box.ctl(repo, "list", "--format", "table").stdout


def test_a_long_name_is_cut_before_the_notes_are(box, repo, on_terminal):
    tree = box.worktree(repo, "long-" * 12, "feature/" + "long-" * 12)
    box.git(repo, "worktree", "lock", "--reason", "busy", tree)
    assert "locked, lock: busy" in on_terminal(repo, "list", columns=120, NO_COLOR="1")


def test_names_and_subjects_stay_text_in_every_format(box, repo, on_terminal):
    tree = box.worktree(repo, HOSTILE, "t")
    box.commit(tree, message=HOSTILE)
    write(tree / "new")
    for style in ("blocks", "table", "markdown"):
        shown = on_terminal(repo, "list", "--format", style, columns=200, NO_COLOR="1")
        assert not re.search("[\x1b\u202e]", shown)
        if style == "markdown":
            assert r"\\x1b\[31m\[bold\]red \| \<b\>\*x\*\\u202e" in shown
        else:
            assert r"\x1b[31m[bold]red | <b>*x*\u202e" in shown


def test_all_repos_groups_by_repository_and_needs_none_here(box, repo, client):
    client.precheck(repo)
    client.precheck(other := box.repo("other"))
    shown = box.ctl(box.home, "list", "--all-repos", "--format", "table").stdout
    assert re.findall(r"^/.*", shown, re.MULTILINE) == [f"{other}:", f"{repo}:"]


def test_on_a_narrow_terminal_a_recommended_command_stays_on_one_line(box, repo):
    box.commit(box.worktree(repo, "finished-long-ago"))
    box.git(repo, "merge", "-q", "finished-long-ago")
    terminal = Terminal(box, repo, "sh", "-c", "stty cols 40; worktreectl list")
    terminal.expect("  - Worktree finished-long-ago is merged\r\n    into main.")
    terminal.expect("\r\n      worktreectl remove finished-long-ago --delete-branch\r\n")
