"""A worktree that a release set up keeps working, and the next setup mends its `.envrc`."""

from pathlib import Path

import pytest

from tests.provision.projects import add, assert_clean, needs, only_programs, provision
from tests.support.sandbox import write

pytestmark = needs("direnv", "uv")

SHOW = ("sh", "-c", 'echo "$SECRET,$DB,$OWN,$WORKTREE_PORT_OFFSET,$VIRTUAL_ENV"')


@pytest.fixture
def repo(box, repo):
    only_programs(box, "direnv", "uv", "python3")
    add(box, repo, {"requirements.txt": "", ".env.test": "DB=test\n"})
    write(repo / ".env", "SECRET=s3\nDB=development\n")
    return repo


def create(box, release, repo, *flags):
    made = release.ctl(box, repo, "--no-daemon", "create", "old", "--setup", *flags, "--json").json
    return Path(made["path"]), made["portOffset"]


@pytest.mark.parametrize("own", ["", "yes"], ids=["only our lines", "edited by the user"])
def test_it_runs_as_before_until_setup_mends_it(box, repo, release, own):
    tree, offset = create(box, release, repo)
    if own:
        write(tree / ".envrc", (tree / ".envrc").read_text() + f"export OWN={own}\n")
        box.run("direnv", "allow", tree)
    ran = box.ctl(repo, "run", "old", "--", *SHOW)
    assert ran.stdout == f"s3,development,{own},{offset},{tree}/.venv\n"
    assert "DB (also in .env.test)" in ran.stderr

    result = box.ctl(tree, "setup", "--json").json
    assert (result["setupCommit"], result["direnv"][0]["allowed"]) == (None, True)
    ran = box.ctl(repo, "run", "old", "--", *SHOW)
    assert ran.stdout == f"s3,,{own},{offset},{tree}/.venv\n"
    assert box.run("direnv", "exec", tree, *SHOW).stdout == ran.stdout
    assert "warning" not in ran.stderr
    assert_clean(box, repo, tree)
    assert own or box.ctl(repo, "remove", "old").status == 0


def test_a_main_checkout_is_mended_only_by_its_own_setup(box, repo, release):
    add(box, repo, {".gitignore": ".env\n.envrc\n", ".worktreeinclude": ".envrc\n"})
    write(repo / ".envrc", "set -e\nexport OWN=yes\n")
    release.ctl(box, repo, "--no-daemon", "setup", repo, "--no-install")
    box.run("direnv", "allow", repo)
    released = (repo / ".envrc").read_text()
    assert box.run("direnv", "exec", repo, "true", check=False).status == 1

    ran = box.ctl(repo, "create", "new", "--setup", "--no-install", "--", *SHOW)
    assert ran.stdout.startswith("s3,,yes,")
    assert (repo / ".envrc").read_text() == released

    offset = box.ctl(repo, "setup", repo, "--no-install", "--json").json["portOffset"]
    assert box.run("direnv", "exec", repo, *SHOW).stdout == f"s3,,yes,{offset},\n"


def test_committed_lines_are_named_by_setup_and_replaced_by_provision(box, repo, release):
    add(box, repo, {".envrc": "set -e\nexport OWN=yes\n"})
    tree, _ = create(box, release, repo, "--no-install")
    tip = box.git(tree, "rev-parse", "HEAD")
    box.git(repo, "merge", "-q", "old")
    box.run("direnv", "allow", repo)

    warnings = box.ctl(tree, "setup", "--no-install", "--json").json["warnings"]
    (advice,) = [each for each in warnings if "earlier worktreed" in each]
    assert box.git(tree, "rev-parse", "HEAD") == tip
    assert_clean(box, tree)

    advised, quoted = (tree / ".envrc").read_text(), advice.split("`")[1::2]
    for old, new in zip(quoted[::2], quoted[1::2], strict=True):
        advised = advised.replace(old, new)
    provisioned, result = provision(box, repo, "--no-install")
    assert box.git(provisioned, "show", "HEAD:.envrc") + "\n" == advised
    ran = box.run("direnv", "exec", provisioned, *SHOW)
    assert ran.stdout == f"s3,,yes,{result['portOffset']},\n"


def test_a_line_that_the_user_wrote_is_not_taken_for_ours(box, repo, release):
    add(box, repo, {".gitignore": ".env\n.envrc\n", ".worktreeinclude": ".envrc\n"})
    write(repo / ".envrc", "dotenv_if_exists .env\n")
    box.run("direnv", "allow", repo)
    tree, _ = create(box, release, repo, "--no-install")
    for _ in range(2):
        box.ctl(tree, "setup", "--no-install")
        assert box.run("direnv", "exec", tree, *SHOW).stdout.startswith("s3,development,")
