"""Where a command works and which paths it writes, with the real shell as the oracle."""

import os

import pytest

from tests.support.sandbox import write
from worktreed.git.runner import Git
from worktreed.hooks.guard.hazard_finder import HazardFinder
from worktreed.tracking.repo import DirectSource

pytestmark = pytest.mark.anyio


@pytest.fixture
def repo(box):
    repo = box.repo()
    for name in ("a.py", "b.py", "d/c.py"):
        box.commit(repo, name)
    write(repo / ".hidden.py")
    return repo


async def footprint_of(box, command, cwd, opened=None):
    async def open_repo(path):
        if opened is not None:
            opened.append(path)
        return await DirectSource().open(Git(box.env), path)

    finder = HazardFinder(open_repo, box.env, 60)
    await finder.read(command, str(cwd))
    return finder.footprint


def files_in(repo):
    files = (path for path in repo.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(p): (p.read_bytes(), p.stat().st_mode, p.stat().st_mtime_ns) for p in files}


@pytest.mark.parametrize(
    "command",
    [
        "echo x > f",
        "> f",
        "echo x >> new 2>&1 >/dev/null",
        "cd d && echo x > c.py",
        "name=new && ls | sort &> $name",
        "{ echo a; echo b; } > new",
        "for i in 1 2; do echo $i; done >| new",
        "cat > new <<'EOF'\nrm f\nEOF",
        "echo x | tee -a f new",
        "touch -d yesterday f new",
        "rm *.py",
        "rm [ab].py",
        "ls *.py | xargs rm",
        "mv a.py d",
        "mv f a.py",
        "cp *.py d/",
        "cp -t d f",
        "install -m 755 f new",
        "ln -s f new",
        "sed -i s/one/two/ f",
        "sed -E -i -e s/more/less/ a.py b.py",
        "perl -pi -e s/one/two/ f",
        "truncate -s 0 f",
        "dd if=f of=new",
        "chmod +x f",
        "sort -o new f",
    ],
)
@pytest.mark.needs_posix_disk("ln -s", "chmod")
async def test_the_written_paths_are_the_files_that_really_change(box, repo, command):
    footprint, before = await footprint_of(box, command, repo), files_in(repo)
    box.run("bash", "-c", command, cwd=repo)
    changed = {path for path, _ in before.items() ^ files_in(repo).items()}
    assert changed
    assert (set(footprint.written_paths), footprint.work_directories) == (changed, [])


@pytest.mark.parametrize(
    "command",
    [
        "ls -la *.py | head -3; cat f 2>/dev/null; grep -rn x . >&2",
        "sed -n 1,5p f | awk '{print $1}' | sort | uniq -c",
        "find . -name '*.py' -exec grep -l x {} +",
        "cd d && git status --short && git log -3 && git diff && git stash list",
        "git fetch origin && git push -u origin HEAD && git branch -a && git worktree list",
        "git config user.name; git remote -v; git tag",
        "worktreectl list; mkdir -p x/y; test -f f || echo no",
        "gh pr view 7; gh pr create --fill",
        'echo x > "$UNSET"',
    ],
)
async def test_a_read_has_no_footprint_and_opens_no_repository(box, repo, command):
    opened = []
    assert not await footprint_of(box, command, repo, opened)
    assert opened == []


@pytest.mark.parametrize(
    ("command", "directories"),
    [
        ("make", ["."]),
        ("ls; cd d && pytest -q", ["d"]),
        ("bash build.sh", ["."]),
        ("git -C d add c.py", ["d"]),
        ("git mv a.py z.py", ["."]),
        ("git clean -fenode_modules", ["."]),
        ("find d -name '*.py' -exec sed -i s/a/b/ {} +", ["d"]),
        ("ls !(foo)", ["."]),
    ],
)
async def test_any_other_program_works_in_its_directory(box, repo, command, directories):
    footprint = await footprint_of(box, command, repo)
    assert [os.path.relpath(each, repo) for each in footprint.work_directories] == directories


@pytest.mark.parametrize(
    ("command", "makes_checkouts", "pushes_stash"),
    [
        ("git worktree add ../x", True, False),
        ("worktreectl create x", True, False),
        ("git clone . ../x", True, False),
        ("git stash -u", False, True),
        ("git stash pop", False, False),
    ],
)
async def test_new_checkouts_and_stash_entries_are_noted(
    box, repo, command, makes_checkouts, pushes_stash
):
    found = await footprint_of(box, command, repo)
    assert (found.makes_checkouts, found.pushes_stash) == (makes_checkouts, pushes_stash)
