"""Each worktree's Compose project, as the real Compose program sees it. No test needs Docker."""

import json

import pytest

from tests.ports.helpers import create, declare, env_of_direnv, env_of_run, parse_env
from tests.provision.projects import add, needs
from tests.support.sandbox import write

pytestmark = needs("docker-compose", "direnv")

SERVICES = "services:\n  db:\n    image: none\n    ports: ['${DB_PORT:-5432}:5432']\n"
CONFIG = ["docker-compose", "config", "--format", "json"]


def use_compose(box, repo, named_in=None, name="shop"):
    """Make `repo` a Compose project that gets its name from that file, or else from its folder."""
    box.env["DOCKER_HOST"] = f"unix://{box.root}/no-docker"
    head = f"name: {name}\n" if named_in == "compose.yaml" else ""
    add(box, repo, {"compose.yaml": head + SERVICES})
    line = f"export COMPOSE_PROJECT_NAME={name}\n"
    if named_in == ".env":
        write(repo / ".env", line)
    elif named_in == "tracked .envrc":
        add(box, repo, {".envrc": line})
    elif named_in == ".envrc":
        write(repo / ".git/info/exclude", ".envrc\n")
        write(repo / ".envrc", line)
    if (repo / ".envrc").exists():
        box.run("direnv", "allow", repo)
    for key in ("postSetup", "preRemove"):
        command = f"{' '.join(CONFIG)} > {box.root}/{key}.json; env -0 > {box.root}/{key}.env"
        box.git(repo, "config", f"worktreed.{key}", command)


def project(box, tree, env=None):
    return json.loads(box.run(*CONFIG, cwd=tree, env=env).stdout)["name"]


def project_of_run(box, tree):
    return project(box, tree, env_of_run(box, tree))


def seen_by(box, key):
    return json.loads((box.root / f"{key}.json").read_text())


@pytest.mark.parametrize("named_in", [".envrc", "tracked .envrc", ".env", "compose.yaml"])
def test_teardown_gets_the_project_of_setup_and_never_the_main_checkouts(box, repo, named_in):
    use_compose(box, repo, named_in)
    declare(repo, "ports: {DB_PORT: 5432}\n")
    in_main = env_of_direnv(box, repo) if ".envrc" in named_in else None
    assert project(box, repo, in_main) == project_of_run(box, repo) == "shop"

    tree, result = create(box, repo, "t", "--setup")
    own = seen_by(box, "postSetup")
    assert own["name"] == result["setup"]["composeProject"] == project_of_run(box, tree)
    assert own["name"].startswith("repo-t-")
    assert own["services"]["db"]["ports"][0]["published"] == str(result["ports"]["DB_PORT"])
    is_warned = any("shares the project shop" in each for each in result["warnings"])
    assert is_warned == (named_in == "tracked .envrc")
    assert project(box, tree, env_of_direnv(box, tree)) == ("shop" if is_warned else own["name"])

    assert box.ctl(repo, "remove", "t", env=in_main).status == 0
    assert seen_by(box, "preRemove") == own
    box.ctl(repo, "undo")
    assert project_of_run(box, tree) == own["name"]


def test_teardown_has_nothing_that_the_callers_checkout_loaded(box, repo):
    use_compose(box, repo)
    other = box.repo("other")
    declare(other)
    add(box, other, {".envrc": "export DATABASE=other LANG=C\nPATH_add bin\n"})
    box.run("direnv", "allow", other)
    parent, _ = create(box, other, "parent", "--setup")
    (parent / "node_modules/.bin").mkdir(parents=True)
    caller = env_of_run(box, parent)
    assert (caller["DATABASE"], "PORT" in caller) == ("other", True)

    create(box, repo, "t", "--setup")
    assert box.ctl(repo, "remove", "t", env=caller).status == 0
    setup, teardown = (
        parse_env((box.root / f"{key}.env").read_text()) for key in ("postSetup", "preRemove")
    )
    for name in ("SHLVL", "_", "OLDPWD", "DIRENV_WATCHES", "DIRENV_DIFF"):
        setup.pop(name, None), teardown.pop(name, None)
    assert teardown == setup


def test_two_repositories_of_one_name_with_the_same_worktree_id_stay_apart(box, repo):
    other = box.repo("elsewhere/repo")
    for each in (repo, other):
        use_compose(box, each)
    (one, first), (two, second) = (create(box, each, "Fix.It") for each in (repo, other))
    assert project(box, one) == project(box, two) == "fixit"
    assert len({"fixit", project_of_run(box, one), project_of_run(box, two)}) == 3
    assert first["warnings"] == []
    assert "shares the project fixit" in second["warnings"][0]


def test_a_name_that_the_project_computes_for_each_worktree_is_kept(box, repo):
    use_compose(box, repo, "tracked .envrc", "shop-$WORKTREE_PORT_OFFSET")
    write(repo / ".env", "COMPOSE_PROJECT_NAME=shop\n")
    tree, result = create(box, repo, "t", "--setup")
    assert seen_by(box, "postSetup")["name"] == f"shop-{result['portOffset']}"

    box.run("direnv", "deny", tree)
    assert "run without its .envrc" in box.ctl(repo, "remove", "t").stderr
    assert seen_by(box, "preRemove")["name"].startswith("repo-t-")


def test_the_setting_leaves_the_name_to_the_project(box, repo):
    use_compose(box, repo, "compose.yaml")
    box.git(repo, "config", "worktreed.composeProject", "false")
    tree, result = create(box, repo, "t")
    assert (project_of_run(box, tree), result["warnings"]) == ("shop", [])


def test_a_worktree_that_git_made_keeps_its_folders_name_unless_another_has_it(box, repo):
    other = box.repo("other")
    for each in (repo, other):
        use_compose(box, each)
    first = box.worktree(repo, "one/w")
    assert project_of_run(box, first) == project(box, first) == "w"
    second = box.worktree(other, "two/w")
    ran = box.ctl(second, "run", "w", "--", *CONFIG)
    assert ran.json["name"].startswith("other-w-")
    assert "docker compose -p w ps" in ran.stderr
    assert project_of_run(box, first) == "w"
