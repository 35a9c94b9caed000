"""With the real programs: each project's tests run, against the new worktree's code."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.provision.projects import (
    add,
    assert_clean,
    committed_since_main,
    needs,
    only_programs,
    provision,
    python_package,
    statuses,
)
from tests.support.sandbox import write

pytestmark = needs("direnv")

PYTHON_TEST = """
import os, unittest, app, shared
class Test(unittest.TestCase):
    def test(self):
        self.assertEqual((app.WHERE, shared.WHERE), ("worktree", "worktree"))
        self.assertEqual(os.environ["SECRET"], "s3")
"""
UV_SOURCE = '[tool.uv.sources]\nshared = {path = "../libs/py", editable = true}\n'
NODE_TEST = 'require("assert").equal(require("shared"), "worktree")\n'


def python_files(dependency):
    return {
        **python_package("libs/py", "shared"),
        **python_package("api", "app", dependency),
        "libs/py/shared.py": 'WHERE = "main"\n',
        "api/app.py": 'WHERE = "main"\n',
        "api/tests/test_app.py": PYTHON_TEST,
    }


def node_files(protocol):
    manifest = {
        "name": "web",
        "version": "1.0.0",
        "dependencies": {"shared": f"{protocol}:../libs/js"},
    }
    return {
        "libs/js/package.json": '{"name": "shared", "version": "1.0.0"}',
        "libs/js/index.js": 'module.exports = "main"\n',
        "web/package.json": json.dumps(manifest),
        "web/test.js": NODE_TEST,
    }


def commit_all(box, repo):
    box.git(repo, "add", "-A")
    box.git(repo, "commit", "-qm", "lock")


@pytest.fixture
def repo(box, repo):
    add(box, repo, {".gitignore": ".env\n__pycache__/\ntarget/\n"})
    write(repo / ".env", "SECRET=s3\n")
    return repo


def edit_in_the_worktree(tree):
    for name in ("libs/py/shared.py", "api/app.py", "libs/js/index.js"):
        if (file := tree / name).exists():
            file.write_text(file.read_text().replace("main", "worktree"))


def run_in(box, directory, *argv, **options):
    return box.run("direnv", "exec", directory, *argv, cwd=directory, **options)


def python_tests(box, tree, **options):
    return run_in(
        box, tree / "api", "python", "-P", "-m", "unittest", "discover", "tests", **options
    )


@needs("uv", "pnpm", "node")
def test_a_monorepo_with_python_node_and_local_dependencies(box, repo):
    only_programs(box, "direnv", "uv", "python3", "pnpm", "node", "sed")
    source = 'dependencies = ["shared"]\n' + UV_SOURCE
    config = (
        "assets: {copy: [.env]}\nenvironments: [{path: api, type: python}, {path: web, type: node}]"
    )
    add(box, repo, {**python_files(source), **node_files("link"), ".worktree.yml": config})
    box.run("uv", "sync", cwd=repo / "api")
    box.run("pnpm", "install", "--lockfile-only", cwd=repo / "web")
    commit_all(box, repo)
    installed = {path: path.read_text() for path in (repo / "api/.venv").rglob("*.pth")}

    # As from a shell in which the main checkout's environment is active.
    active = repo / "api/.venv"
    env = {
        "VIRTUAL_ENV": active,
        "UV_PROJECT_ENVIRONMENT": active,
        "PATH": f"{active}/bin:{box.env['PATH']}",
    }
    tree, result = provision(box, repo, "--no-spec", env=env)
    assert statuses(result) == [("01-api", "success"), ("02-web", "success")]
    assert result["warnings"] == []
    assert_clean(box, repo, tree)
    assert committed_since_main(box, tree) == {"api/.envrc", "web/.envrc"}
    assert {path: path.read_text() for path in installed} == installed

    assert "AssertionError" in python_tests(box, tree, check=False).stderr
    edit_in_the_worktree(tree)
    assert "Ran 1 test" in python_tests(box, tree).stderr
    run_in(box, tree / "web", "node", "test.js")


@pytest.mark.parametrize("tools", [pytest.param(["uv"], marks=needs("uv")), []], ids=["uv", "pip"])
def test_python_with_requirements(box, repo, tools):
    only_programs(box, "direnv", "python3", *tools)
    files = {"api/requirements.dev.txt": "-e ../libs/py\n", "api/.worktree.yml": "environments: ."}
    add(box, repo, {**python_files(""), **files, ".worktreeinclude": ".env"})
    tree, result = provision(box, repo)
    assert ("uv pip" in result["environments"][0]["summary"]) == bool(tools)
    assert_clean(box, repo, tree)
    edit_in_the_worktree(tree)
    python_tests(box, tree)


@needs("uv")
def test_a_stale_lock_is_followed_and_not_rewritten(box, repo):
    only_programs(box, "direnv", "python3", "uv")
    add(box, repo, python_package("api", "app"))
    box.run("uv", "lock", cwd=repo / "api")
    write(
        repo / "api/pyproject.toml",
        (repo / "api/pyproject.toml").read_text().replace("3.11", "3.9"),
    )
    commit_all(box, repo)
    tree, result = provision(box, repo)
    assert (statuses(result), result["warnings"]) == ([("01-api", "success")], [])
    assert_clean(box, tree)


@needs("uv")
def test_an_application_that_is_no_package(box, repo):
    only_programs(box, "direnv", "python3", "uv")
    project = '[project]\nname = "app"\nversion = "1"\n[dependency-groups]\ndev = ["shared"]\n'
    add(box, repo, {**python_files(""), "api/pyproject.toml": project + UV_SOURCE})
    tree, _ = provision(box, repo)
    found = run_in(box, tree / "api", "python", "-c", "import shared; print(shared.__file__)")
    assert found.stdout == f"{tree}/libs/py/shared.py\n"


@needs("poetry")
@pytest.mark.parametrize("locks", [True, False])
def test_poetry(box, repo, locks):
    only_programs(box, "direnv", "python3", "python", "poetry")
    project = '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.11"\n'
    add(box, repo, {"pyproject.toml": project})
    if locks:
        box.run("poetry", "lock", cwd=repo, env={"POETRY_VIRTUALENVS_CREATE": "false"})
        commit_all(box, repo)
    tree, result = provision(box, repo)
    assert "poetry install" in result["environments"][0]["summary"]
    assert (
        run_in(box, tree, "python", "-c", "import sys; print(sys.prefix)").stdout
        == f"{tree}/.venv\n"
    )
    assert_clean(box, repo, tree)


@needs("poetry")
def test_poetry_installs_an_optional_test_group_but_no_other(box, repo):
    only_programs(box, "direnv", "python3", "python", "poetry")
    project = '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.11"\n'
    for group in ("test", "docs"):
        wheel = repo / f"for_{group}-1-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            info = f"for_{group}-1.dist-info"
            archive.writestr(f"for_{group}.py", "")
            metadata = f"Metadata-Version: 2.1\nName: for_{group}\nVersion: 1\n"
            archive.writestr(f"{info}/METADATA", metadata)
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            archive.writestr(f"{info}/RECORD", "")
        project += f"[tool.poetry.group.{group}]\noptional = true\n"
        project += f'dependencies.for_{group} = {{path = "{wheel.name}"}}\n'
    write(repo / "pyproject.toml", project)
    commit_all(box, repo)
    tree, _ = provision(box, repo)
    assert [file.stem for file in tree.glob(".venv/**/for_*.py")] == ["for_test"]


@needs("uv")
@pytest.mark.parametrize("shared_by", ["copy", "symlink", ".worktreeinclude", "hand"])
def test_each_worktree_has_a_virtual_environment_of_its_own(box, repo, shared_by):
    only_programs(box, "direnv", "python3", "uv")
    add(
        box,
        repo,
        {**python_package(".", "app"), "app.py": "", ".gitignore": ".venv/\n__pycache__/\n"},
    )
    box.run("uv", "sync", cwd=repo)
    commit_all(box, repo)
    tree = box.worktree(repo)
    if shared_by == "hand":
        shutil.copytree(repo / ".venv", tree / ".venv", symlinks=True)
    elif shared_by == ".worktreeinclude":
        write(repo / shared_by, ".venv/\n")
    else:
        write(repo / ".worktree.yml", f"assets: {{{shared_by}: [.venv]}}")
    assert [".venv" in each for each in box.ctl(tree, "setup", "--json").json["warnings"]] == [True]
    assert box.ctl(tree, "setup", "--json").status == 0
    assert len(list(tree.glob(".venv*"))) == 1 + (shared_by == "hand")
    code = "import app, sys; print(app.__file__, sys.prefix)"
    assert run_in(box, tree, "python", "-Pc", code).stdout == f"{tree}/app.py {tree}/.venv\n"
    assert box.run(repo / ".venv/bin/python", "-Pc", code).stdout == f"{repo}/app.py {repo}/.venv\n"
    assert_clean(box, tree)


@needs("node")
@pytest.mark.parametrize(
    ("tool", "protocol", "locks"),
    [
        pytest.param("npm", "file", True, marks=needs("npm")),
        pytest.param("npm", "file", False, marks=needs("npm")),
        pytest.param("yarn", "link", True, marks=needs("yarn")),
        pytest.param("bun", "file", True, marks=needs("bun")),
    ],
)
def test_node_follows_its_lock_file(box, repo, tool, protocol, locks):
    only_programs(box, "direnv", "node", "sed", "readlink", tool)
    add(box, repo, {**node_files(protocol), ".worktree.yml": "environments: [web]"})
    if locks:
        box.run(tool, "install", *["--no-audit"] * (tool == "npm"), cwd=repo / "web")
        shutil.rmtree(repo / "web/node_modules")
        commit_all(box, repo)
    tree, result = provision(box, repo)
    assert f"`{tool} " in result["environments"][0]["summary"]
    assert result["warnings"] == []
    assert_clean(box, repo, tree)
    edit_in_the_worktree(tree)
    run_in(box, tree / "web", "node", "test.js")


@needs("node", "pnpm")
def test_pnpm_never_takes_the_main_checkout_for_its_workspace(box, repo):
    only_programs(box, "direnv", "node", "sed", "pnpm")
    add(box, repo, {**node_files("link"), ".worktree.yml": "environments: [web]"})
    box.run("pnpm", "install", "--lockfile-only", cwd=repo / "web")
    commit_all(box, repo)
    write(repo / "pnpm-workspace.yaml", "packages: [web]\n")
    tree, _ = provision(box, repo, "--allow-dirty")
    assert (tree / "web/node_modules/shared").exists()
    assert box.git(repo, "status", "--porcelain") == "?? pnpm-workspace.yaml"


PROJECTS = {
    "cargo": (
        {
            "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\n[dependencies]\nlib = {path = "lib"}\n[workspace]\n',  # noqa: E501
            "src/main.rs": 'fn main() { println!("{}", lib::WHERE) }\n',
            "lib/Cargo.toml": '[package]\nname = "lib"\nversion = "0.1.0"\n',
            "lib/src/lib.rs": 'pub const WHERE: &str = "origin";\n',
        },
        "cargo generate-lockfile",
        "cargo run --quiet",
    ),
    "go": (
        {
            "go.mod": "module app\n\ngo 1.19\n",
            "main.go": 'package main\nimport "fmt"\nfunc main() { fmt.Println("origin") }\n',
        },
        "go mod tidy",
        "go run .",
    ),
    "bundle": (
        {
            "Gemfile": 'gem "lib", path: "lib"\n',
            "lib/l.gemspec": 'Gem::Specification.new("lib","1") { _1.summary = _1.author = "x" }\n',
            "lib/lib/lib.rb": 'puts "origin"\n',
        },
        "bundle lock",
        "bundle exec ruby -e require('lib')",
    ),
}


@pytest.mark.parametrize("locks", [True, False], ids=["locked", "unlocked"])
@pytest.mark.parametrize("tool", [pytest.param(tool, marks=needs(tool)) for tool in PROJECTS])
def test_rust_go_and_ruby(box, repo, tool, locks):
    files, lock, run = PROJECTS[tool]
    usual = box.env["PATH"]
    only_programs(box, "direnv", tool, *["rustc"] * (tool == "cargo"))
    box.env["PATH"] += f":{usual}"
    add(box, repo, files)
    if locks:
        box.run(*lock.split(), cwd=repo)
        write(repo / "note")
        commit_all(box, repo)
    tree, result = provision(box, repo)
    assert statuses(result) == [("01-root", "success")]
    # A lock file that appears may as well be the user's, so it is saved and named.
    saved = [Path(warning.partition(" moved to ")[2]) for warning in result["warnings"]]
    assert [each.is_file() for each in saved] == ([] if locks or tool == "go" else [True])
    assert_clean(box, repo, tree)
    for name, content in files.items():
        write(tree / name, content.replace("origin", "worktree"))
    assert run_in(box, tree, *run.split()).stdout == "worktree\n"


@needs("go")
def test_go_builds_the_worktrees_modules_despite_the_main_checkouts_workspace(box, repo):
    files, _, _ = PROJECTS["go"]
    add(
        box, repo, {f"app/{name}": text for name, text in files.items()} | {".gitignore": "go.work"}
    )
    write(repo / "go.work", "go 1.19\n\nuse ./app\n")
    only_programs(box, "direnv", "go")
    tree, _ = provision(box, repo, "--allow-dirty")
    assert run_in(box, tree / "app", "go", "env", "GOWORK").stdout == f"{tree}/go.work\n"


@needs("uv")
def test_a_uv_workspace_with_no_lock_gets_its_members(box, repo):
    only_programs(box, "direnv", "python3", "uv")
    root = '[project]\nname = "all"\nversion = "1"\n[tool.uv.workspace]\nmembers = ["libs/*"]\n'
    add(box, repo, {**python_package("libs/a", "a"), "libs/a/a.py": "", "pyproject.toml": root})
    tree, _ = provision(box, repo)
    assert run_in(box, tree, "python", "-c", "import a; print(a.__file__)").stdout.startswith(
        str(tree)
    )
    assert_clean(box, tree)
