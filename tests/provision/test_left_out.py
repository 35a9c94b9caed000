"""What a worktree does not get, and what it shares with the main checkout, is never a surprise."""

from pathlib import Path

import pytest

from tests.provision.projects import add, assert_clean, create_and_set_up, needs
from tests.support.sandbox import write


def create(box, repo, *args, name="task"):
    result = box.ctl(repo, "create", name, *args, "--json").json
    return Path(result["path"]), result["warnings"]


def warnings_of(result):
    return [each for each in result["warnings"] if "direnv" not in each]


def test_a_clone_in_an_included_folder_is_copied_once_and_is_its_own(box, repo):
    add(box, repo, {".worktreeinclude": "vendor/\n"})
    clone = box.repo("repo/vendor/lib")
    write(repo / "vendor/notes")
    tree, warnings = create(box, repo)
    copy = tree / "vendor/lib"
    assert (warnings, (tree / "vendor/notes").exists()) == ([], True)
    assert box.git(copy, "rev-parse", "--show-toplevel") == str(copy)
    assert box.git(copy, "rev-parse", "HEAD") == box.git(clone, "rev-parse", "HEAD")
    assert_clean(box, tree, copy)

    own_commit = box.commit(copy, "own")
    box.git(clone, "switch", "-qc", "other")
    box.commit(clone, "f")
    assert box.ctl(tree, "setup").status == 0
    assert box.git(copy, "rev-parse", "HEAD") == own_commit
    assert_clean(box, tree, copy)


def test_an_included_worktree_is_named_unless_it_is_one_of_ours(box, repo):
    add(box, repo, {".worktreeinclude": "vendor/\n.claude/\n"})
    box.worktree(box.repo("other"), "repo/vendor/lib")
    create(box, repo, name="first")
    tree, (warning,) = create(box, repo)
    assert "left out vendor/lib/: it is a worktree of another repository" in warning
    assert sorted(tree.glob("vendor/*")) == sorted(tree.glob(".claude/*")) == []


@pytest.mark.parametrize(
    ("line", "copied"),
    [
        ("# not node_modules", set()),
        ("!node_modules/p/other", set()),
        ("node_modules_backup/", set()),
        ("node_modules/.prisma/* \r\n!*.log", {"node_modules/.prisma/client"}),
    ],
)
def test_only_a_pattern_that_names_node_modules_reaches_inside(box, repo, line, copied):
    add(box, repo, {".gitignore": ".env\nnode_modules\n", ".worktreeinclude": f".env\n{line}\n"})
    for path in (".env", "p/.env", ".prisma/client", ".prisma/debug.log"):
        write(repo / "node_modules" / path)
    write(repo / ".env")
    included = box.ctl(repo, "create", "task", "--json").json["included"]
    assert {each["path"] for each in included} == {".env", *copied}


@pytest.mark.parametrize(
    ("include", "flags"), [(".env", []), (".env", ["--setup"]), ("", ["--setup"])]
)
def test_a_dotenv_that_is_not_ignored_is_named_and_the_advice_works(box, repo, include, flags):
    add(box, repo, {".gitignore": "", ".worktreeinclude": include})
    write(repo / ".env")
    tree, (warning,) = create(box, repo, *flags)
    assert warning.startswith("left out .env: only what git ignores is copied")
    assert not (tree / ".env").exists()
    assert box.git(repo, "status", "--porcelain") == "?? .env"

    write(repo / ".gitignore", ".env\n")
    assert warnings_of(box.ctl(tree, "setup", "--json").json) == []
    assert (tree / ".env").exists()
    assert_clean(box, tree)


@needs("npm")
def test_an_ignored_npmrc_reaches_npm(box, repo):
    add(box, repo, {".gitignore": ".npmrc\n", "package.json": "{}"})
    write(repo / ".npmrc", "save-prefix=private\n")
    tree, _ = create_and_set_up(box, repo, "--no-install")
    assert box.run("npm", "config", "get", "save-prefix", cwd=tree).stdout == "private\n"


def test_settings_that_a_config_does_not_list_are_named(box, repo):
    config = "assets: {copy: [.env]}"
    add(box, repo, {".gitignore": ".env*\n.npmrc\n", ".worktree.yml": config})
    for name in (".env", ".env.test", ".env.example", ".npmrc"):
        write(repo / name)
    tree, result = create_and_set_up(box, repo)
    (warning,) = warnings_of(result)
    assert warning.startswith("left out .env.test, .npmrc, which programs load")
    assert not (tree / ".npmrc").exists()


def test_no_install_without_setup_says_that_it_had_no_effect(box, repo):
    assert "--no-install had no effect" in create(box, repo, "--no-install")[1][0]
    box.git(repo, "config", "worktreed.setup", "true")
    assert create(box, repo, "--no-install", name="second")[1] == []


def doctor_on_root(box, repo):
    checks = box.ctl(repo, "doctor", "--json").json["checks"]
    return [check["fix"] for check in checks if check["name"] == "root"]


@needs("node")
def test_a_nested_root_in_a_node_project_is_named_once_with_a_fix_that_works(box, repo):
    assert (create(box, repo, name="not-node")[1], doctor_on_root(box, repo)) == ([], [])
    add(box, repo, {"package.json": "{}", ".gitignore": "node_modules\n"})
    write(repo / "node_modules/only-in-main/index.js", "")

    def finds_mains_package(tree):
        return not box.run("node", "-r", "only-in-main", "-e", "", cwd=tree, check=False).status

    nested, (warning,) = create(box, repo, name="first")
    assert finds_mains_package(nested)
    assert create(box, repo, name="second")[1] == []
    (fix,) = doctor_on_root(box, repo)
    assert warning.endswith(fix)

    box.run("sh", "-c", fix, cwd=repo)
    assert not finds_mains_package(create(box, repo, name="third")[0])
    assert doctor_on_root(box, repo) == []
