"""A conflict notice comes exactly when a real `git merge` conflicts, and names the right lines."""

import random
import re
import shutil

from tests.support.hooks import event
from tests.support.hunt import HUNT, longer
from tests.support.sandbox import write

# A file keeps the part of its name before the dot through any rename.
TEXT = [f"text{number}" for number in range(9)] + ["folder/text9"]
BINARY, NEW = ["binary"], ["new"]
PLACE = re.compile(r'"([^"]+)" (?:lines? ([-\d, ]*\d)|as a whole \(([^)]+)\))')


def original(name):
    """The lines are random, or git would take one file for a renamed copy of another."""
    rng = random.Random(name)
    return "\0" * (name in BINARY) + "".join(f"{rng.getrandbits(96):x}\n" for _ in range(24))


def edit_lines(rng, path, name):
    """Few places and few texts are used, so that two sides often agree or touch."""
    lines = path.read_text().splitlines(keepends=True)
    for at in sorted(rng.sample([1, 2, 4, 12, 23], rng.randint(1, 2)), reverse=True):
        new = [f"{rng.choice('xxy')} {at}.{n} of {name}\n" for n in range(rng.choice([0, 1, 1, 3]))]
        lines[at : at + rng.choice([0, 1, 1, 1, 2])] = new
    path.write_text("".join(lines))


def change(rng, tree, name):
    """Change one file at random, and return the path that it then has."""
    path, roll = tree / name, rng.random()
    if name in NEW:
        return write(path, rng.choice(["same\nx\nend\n", "same\ny\nend\n"]))
    if roll < 0.1:
        path.unlink()
        return path
    if roll < 0.3:
        path = path.rename(f"{path}.{rng.choice(['moved', 'renamed'])}")
    elif roll < 0.4:
        path.chmod(0o755)
    if roll > 0.4 or rng.random() < 0.7:
        edit_lines(rng, path, name)
    return path


def record(box, rng, tree):
    """Leave the changes uncommitted, or stage them, or commit them."""
    for command in [["add", "-A"], ["commit", "-qm", "work", "--allow-empty"]][: rng.randint(0, 2)]:
        box.git(tree, *command)


def really_merge(box, ours, theirs):
    """Map each conflicting file to its conflicts' lines in our version, as git's markers show."""
    clone = box.root / "scratch"
    shutil.rmtree(clone, ignore_errors=True)
    box.git(box.root, "clone", "-q", "--shared", "-b", "start", box.root / "repo", clone)
    for branch, tree in (("theirs", theirs), ("ours", ours)):
        box.git(clone, "checkout", "-qfB", branch, "start")
        box.git(clone, f"--work-tree={tree}", "add", "-A")
        box.git(clone, "commit", "-qm", branch, "--allow-empty")
        box.git(clone, "reset", "-q", "--hard")
        box.git(clone, "clean", "-qfd")
    merge = box.run("git", "merge", "--no-edit", "theirs", cwd=clone, check=False)
    found = {}
    for path in box.git(clone, "diff", "--name-only", "--diff-filter=U").split():
        name, merged = path.partition(".")[0], clone / path
        found.setdefault(name, [])
        if merged.exists() and "<<<<<<< HEAD" in (text := merged.read_text()):
            (own,) = ours.glob(f"{name}*")
            found[name] = lines_of_markers(text, own.read_text().splitlines())
    assert merge.status == bool(found), merge
    return found


def lines_of_markers(merged, own):
    """No two lines of a file are the same, so a line's text gives its number."""
    ranges = []
    for before, inside in re.findall(r"(.*)\n<{7} .*\n((?s:.*?))={7}\n", merged):
        numbers = [own.index(line) + 1 for line in inside.splitlines()]
        numbers = numbers or [own.index(before) + 1, min(own.index(before) + 2, len(own))]
        ranges.append("-".join(map(str, sorted({numbers[0], numbers[-1]}))))
    return ranges


def test_a_notice_comes_exactly_when_a_real_merge_conflicts(box, repo):
    for name in TEXT + BINARY:
        write(repo / name, original(name))
    # A folder that loses its last file could be taken for renamed.
    write(repo / "folder/stays")
    box.git(repo, "add", ".")
    box.git(repo, "commit", "-qm", "files")
    box.git(repo, "tag", "start")
    ours, other = box.worktree(repo, "ours"), box.worktree(repo, "other")
    client, seen = box.serve(), set()

    def hook(name, session, **fields):
        given = event(name, ours, session, **fields)
        return client.call("hook", agent="claude", event=given)["message"]

    for case in range(longer(8)):
        rng, session = random.Random(f"{HUNT} {case}"), f"session-{case}"
        for tree in (repo, ours, other):
            box.git(tree, "reset", "-q", "--hard", "start")
            box.git(tree, "clean", "-qfd")
        for tree in (repo, other):
            for name in rng.sample(TEXT + BINARY + NEW, 10):
                change(rng, tree, name)
        record(box, rng, other)
        box.git(repo, "add", "-A")
        box.git(repo, "commit", "-qm", "the base moves")

        told = {"the base": {}, "worktree": {}}
        for name in rng.sample(TEXT + BINARY + NEW, 12):
            call = {"tool_name": "Bash", "tool_input": {"command": "./tool"}, "tool_use_id": name}
            assert hook("PreToolUse", session, **call) == ""
            change(rng, ours, name)
            record(box, rng, ours)
            notice = hook("PostToolUse", session, **call)
            assert "could not" not in notice
            for party, files in re.findall(r"^- With (the base|worktree) .*?: (.*)", notice, re.M):
                for path, lines, kind in PLACE.findall(files):
                    assert path.partition(".")[0] == name, f"{case}: {notice}"
                    told[party][name] = lines.split(", ") if lines else told[party].get(name, [])
                    seen.add(kind or "lines")
        hook("SessionEnd", session)

        for party, tree in (("the base", repo), ("worktree", other)):
            expected = really_merge(box, ours, tree)
            assert told[party] == expected, (case, party)
            assert len(expected) < 12
    assert seen >= {"lines", "binary", "modify/delete", "rename/delete", "rename/rename"}
