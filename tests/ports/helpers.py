from pathlib import Path

from tests.support.sandbox import write

PORTS = "ports: {PORT: 3000, API_PORT: 3001}\n"


def declare(repo, text=PORTS):
    return write(repo / ".worktree.yml", text)


def create(box, repo, name, *options):
    """The new worktree, and the result."""
    ran = box.ctl(repo, "create", name, *options, "--json")
    assert ran.status == 0, ran
    return Path(ran.json["path"]), ran.json


def parse_env(text):
    return dict(item.split("=", 1) for item in text.split("\0") if item)


def env_of_run(box, tree, *options, env=None):
    ran = box.ctl(tree, *options, "run", tree, "--", "env", "-0", env=env)
    assert ran.status == 0, ran
    return parse_env(ran.stdout)


def env_of_direnv(box, tree):
    return parse_env(box.run("direnv", "exec", tree, "env", "-0").stdout)


def ports_in(env):
    return {name: int(value) for name, value in env.items() if name.endswith("PORT")}
