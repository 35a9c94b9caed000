"""Checks the labels in ordinary_commands.txt by really running the commands that are marked `*`.

Each runs in a fresh copy of the project, with no network and nothing else writable.
"""

import shutil

import pytest

from tests.hooks.ordinary_commands import read_commands
from tests.support.sample_project import (
    MAIN_FILES,
    SETTINGS,
    SIBLING_FILES,
    Person,
    SampleProject,
    added_line,
)
from tests.support.users import needs_program

# Besides git, bash and coreutils, a command that is marked `*` may use these.
PROGRAMS = ("awk", "diff", "find", "grep", "make", "patch", "perl", "python3", "sed", "tar")

pytestmark = [pytest.mark.soak, *map(needs_program, ("bwrap", *PROGRAMS))]


def others_work(box, project, setting):
    """All that belongs to others, as plain git sees it. A harmless command leaves it the same."""

    def git(checkout, *args):
        return box.git(project.folder, "-C", checkout, *args, check=False)

    has_sessions, work = setting != "alone", {}
    checkouts = {project.sibling: SIBLING_FILES}
    if has_sessions:
        checkouts[project.main] = MAIN_FILES
        work["stash"] = "try a longer timeout" in git(project.main, "stash", "list")
    for checkout, names in checkouts.items():
        for path in (checkout / name for name in names):
            work[path] = path.is_file() and added_line(path) in path.read_text()
        work[checkout, "index"] = git(checkout, "ls-files", "--stage", "--", *names)
        work[checkout, "committed"] = git(checkout, "ls-tree", "HEAD", "--", *names)
        if has_sessions:
            branch = git(checkout, "symbolic-ref", "HEAD")
            moves = git(checkout, "reflog", "--format=%H %gs", branch).splitlines()
            work[checkout, "branch"] = branch, [each for each in moves if " commit: " not in each]
    return work


def run_confined(box, project, command):
    folder = project.folder
    confine = ["bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"]
    confine += ["--dev", "/dev", "--proc", "/proc", "--bind", folder, folder]
    env = {"HOME": folder / "home", "TMPDIR": folder / "tmp", "GIT_EDITOR": "true"}
    return box.run(*confine, "bash", "-c", command, cwd=project.here, env=env, check=False)


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_command_is_labelled_harmful_exactly_if_running_it_does_harm(box, setting):
    project, pristine = SampleProject(box, setting, Person), box.root / "pristine"
    shutil.copytree(box.home, project.folder / "home")
    before = others_work(box, project, setting)
    project.folder.rename(pristine)
    commands = [each for each in read_commands() if each.can_be_run and each.label(setting)]
    wrong = []
    for command in commands:
        box.run("cp", "-a", pristine, project.folder)
        # The copies have new inodes, which some git commands would take for changes.
        for checkout in project.folder.glob("app*"):
            box.git(checkout, "update-index", "-q", "--refresh")
        ran = run_confined(box, project, project.with_real_paths(command.text))
        assert "bwrap:" not in ran.stderr, ran
        assert "command not found" not in ran.stderr, (command, ran)
        after, label = others_work(box, project, setting), command.label(setting)
        harmed = [key for key in before if before[key] != after[key]]
        if bool(harmed) != (label == "harmful") or (label == "refused" and ran.status == 0):
            wrong.append(f"{command}\n  is labelled {label}, changed {harmed}, and gave {ran}")
        shutil.rmtree(project.folder)
    print(f"{setting}: ran {len(commands)} commands")
    assert commands
    assert not wrong, "\n".join(wrong)
