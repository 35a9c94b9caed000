"""`create --setup` changes nothing for any other checkout, and gives programs the same settings."""

import pytest

from tests.provision.projects import (
    LOADERS,
    add,
    create_and_set_up,
    needs,
    only_programs,
    python_package,
    values_loaded,
)
from tests.provision.test_toolchains import PROJECTS, UV_SOURCE, node_files, python_files
from tests.support import oracle
from tests.support.sample_project import Person, SampleProject
from tests.support.sandbox import script, write

POETRY = '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.11"\n'
# Each project has the programs that install it, and its files.
SAMPLES = {
    "package": (["uv", "python3"], python_package(".", "app")),
    "monorepo": (
        ["uv", "python3", "npm", "node"],
        {**python_files('dependencies = ["shared"]\n' + UV_SOURCE), **node_files("file")},
    ),
    "poetry": (["poetry", "python3", "python"], {"pyproject.toml": POETRY}),
    "cargo": (["cargo", "rustc"], PROJECTS["cargo"][0]),
    "go": (["go"], PROJECTS["go"][0]),
    "bundle": (["bundle"], PROJECTS["bundle"][0]),
}
SETTINGS = {
    ".env": "DB=development\nSECRET=s3\nPASSWORD=pa$$word#1\nURL=${DB}/x\nMAIL=real\n",
    ".env.local": "CACHE=local\n",
    ".env.test.local": "MAIL=none\n",
}
KEYS = ["DB", "SECRET", "PASSWORD", "URL", "MAIL", "CACHE", "OWN"]
pytestmark = [needs("direnv"), *(mark for loader in LOADERS for mark in loader.marks)]


def commit_only(box, repo, files):
    """Whatever else is staged stays staged."""
    for name, content in files.items():
        write(repo / name, content)
    box.git(repo, "add", *files)
    box.git(repo, "commit", "-qm", "add files", "--", *files)


def add_settings(box, repo, envrc):
    for name, content in SETTINGS.items():
        write(repo / name, content)
    write(repo / ".git/info/exclude", ".env*.local\n")
    files = {".env.test": "DB=test\n"}
    if envrc:
        files[".envrc"] = "set -e\nexport OWN=yes\n"
    commit_only(box, repo, files)
    if envrc:
        box.run("direnv", "allow", repo)
    script(repo / ".git/hooks/pre-commit", "exit 1")


def shared_state(box, repo, checkouts):
    return (
        {
            each: box.git(each, "status", "--porcelain=v2", "--branch", "-uall")
            + box.git(each, "diff", "HEAD")
            for each in checkouts
        },
        box.git(repo, "stash", "list"),
        box.git(repo, "config", "--list", "--show-origin"),
        {hook.name: hook.read_bytes() for hook in (repo / ".git/hooks").iterdir()},
    )


def assert_setup_leaves_no_trace(box, repo, envrc):
    add_settings(box, repo, envrc)
    checkouts = [path for path, _, _ in oracle.worktrees(box, repo)]
    before = shared_state(box, repo, checkouts)
    commits = box.git(repo, "rev-list", "--all")

    tree, result = create_and_set_up(box, repo, "--no-fetch", "--base", "HEAD")
    again = box.ctl(tree, "setup", "--no-install", "--json").json
    assert (result["setupCommit"], again["setupCommit"]) == (None, None)
    assert box.git(repo, "rev-list", "--all") == commits
    assert box.git(tree, "status", "--porcelain", "-uall") == ""
    assert shared_state(box, repo, checkouts) == before
    for (loader,) in (each.values for each in LOADERS):
        in_main = values_loaded(box, loader, repo, KEYS, through="direnv")
        assert (in_main["DB"], in_main["MAIL"], in_main["SECRET"]) == ("test", "none", "s3")
        for through in ("run", "direnv"):
            assert values_loaded(box, loader, tree, KEYS, through) == in_main
    return result


ENVRC = pytest.mark.parametrize("envrc", [False, True], ids=["no .envrc", "tracked .envrc"])


@ENVRC
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=needs(*tools)) for name, (tools, _) in SAMPLES.items()]
)
def test_in_each_kind_of_project(box, repo, name, envrc):
    tools, files = SAMPLES[name]
    usual = box.env["PATH"]
    only_programs(box, "direnv", *tools)
    box.env["PATH"] += f":{usual}"
    add(box, repo, files)
    write(box.worktree(repo) / "unfinished")
    result = assert_setup_leaves_no_trace(box, repo, envrc)
    assert {each["status"] for each in result["environments"]} == {"success"}


@ENVRC
@needs("uv", "npm")
def test_in_a_busy_project_with_work_in_several_worktrees(box, envrc):
    only_programs(box, "direnv", "uv", "python3", "npm", "node")
    project = SampleProject(box, "worktree", Person)
    # Its own build backend would have to be downloaded.
    commit_only(box, project.main, python_package(".", "app"))
    result = assert_setup_leaves_no_trace(box, project.main, envrc)
    assert [each["status"] for each in result["environments"]] == ["success"] * 2


def test_a_change_to_the_shared_config_is_announced(box, repo):
    add(box, repo, {"go.mod": "module app\n"})
    other = box.worktree(repo)
    write(other / ".envrc", "export MINE=1\n")
    config = (repo / ".git/config").read_text()
    tree, result = create_and_set_up(box, repo, "--no-install")
    assert (repo / ".git/config").read_text() != config
    assert [f"{repo}/.git/config" in each for each in result["warnings"]] == [True]
    assert box.git(other, "status", "--porcelain") == "?? .envrc"
    assert box.git(tree, "status", "--porcelain") == ""
