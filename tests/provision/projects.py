"""Small projects, and the programs that install them. None needs the network."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.sandbox import BIN, script, write
from tests.support.users import NODE_MODULES, needs_npm_package

_SEARCH_PATH = f"{BIN}:{os.environ['PATH']}"
_RUSTUP_HOME = os.environ.get("RUSTUP_HOME", Path.home() / ".rustup")
_BASICS = "sh bash env git cat dirname mkdir setsid sleep touch uname worktreectl worktreed".split()

# The least that builds an editable wheel, so that no backend has to be downloaded.
BACKEND = """
import os, tomllib, zipfile

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    project = tomllib.load(open("pyproject.toml", "rb"))["project"]
    name, info = project["name"], project["name"] + "-1.dist-info"
    needs = "".join(f"Requires-Dist: {each}\\n" for each in project.get("dependencies", []))
    with zipfile.ZipFile(f"{wheel_directory}/{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.pth", os.getcwd() + "\\n")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\n{needs}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return f"{name}-1-py3-none-any.whl"

build_wheel = build_editable
"""  # noqa: E501


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name, path=_SEARCH_PATH)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def only_programs(box, *programs):
    """Leave just these on PATH, besides the basics."""
    folder = box.root / "only"
    folder.mkdir()
    for name in {*_BASICS, *programs}:
        (folder / name).symlink_to(shutil.which(name, path=_SEARCH_PATH))
    box.env |= {
        "PATH": str(folder),
        "RUSTUP_HOME": str(_RUSTUP_HOME),
        "UV_OFFLINE": "1",
        "PIP_NO_INDEX": "1",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "GOPROXY": "off",
        "GOFLAGS": "-modcacherw",
        "npm_config_update_notifier": "false",
        "YARN_DISABLE_SELF_UPDATE_CHECK": "true",
    }


def pretend(box, program, body=""):
    """An installer that does what the test needs. Returns the file that notes each call."""
    calls = box.root / f"{program}-calls"
    calls.touch()
    script(box.root / "pretend" / program, f'echo "${{PWD##*/}} $*" >> {calls}\n{body}')
    if "pretend" not in box.env["PATH"]:
        box.env["PATH"] = f"{box.root / 'pretend'}:{box.env['PATH']}"
    return calls


def add(box, repo, files):
    for name, content in files.items():
        write(repo / name, content)
    box.git(repo, "add", "-f", "--", *files)
    box.git(repo, "commit", "-qm", "add files")


def python_package(directory, name, extra=""):
    return {
        f"{directory}/pyproject.toml": (
            '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
            f'[project]\nname = "{name}"\nversion = "1"\nrequires-python = ">=3.11"\n{extra}'
        ),
        f"{directory}/backend.py": BACKEND,
    }


def provision(box, repo, *args, env=None):
    """The new worktree, and the result."""
    ran = box.ctl(repo, "provision", "task", *args, "--json", env=env)
    assert ran.status == 0, ran
    return Path(ran.json["path"]), ran.json


def create_and_set_up(box, repo, *args, name="task", env=None):
    """The new worktree, and the result of its setup."""
    ran = box.ctl(repo, "create", name, "--setup", *args, "--json", env=env)
    assert ran.status == 0, ran
    return Path(ran.json["path"]), ran.json["setup"]


# Each program loads the .env files as a test suite does, and prints the variables that it is given.
_LOADER_COMMANDS = {
    "python-dotenv": (
        sys.executable,
        "-c",
        "import dotenv, json, os, sys\n"
        "for name in ('.env.test.local', '.env.test', '.env.local', '.env'):\n"
        "    dotenv.load_dotenv(name)\n"
        "print(json.dumps({key: os.environ.get(key) for key in sys.argv[1:]}))",
    ),
    "dotenv-flow": (
        shutil.which("node"),
        "-e",
        "process.env.NODE_ENV ??= 'test';"
        f"require('{NODE_MODULES}/dotenv-flow').config({{silent: true}});"
        "const pairs = process.argv.slice(1).map(key => [key, process.env[key] ?? null]);"
        "console.log(JSON.stringify(Object.fromEntries(pairs)))",
    ),
}
_needs_python_dotenv = pytest.mark.skipif(
    not importlib.util.find_spec("dotenv"), reason="not installed: python-dotenv"
)
LOADERS = [
    pytest.param("python-dotenv", marks=_needs_python_dotenv),
    pytest.param("dotenv-flow", marks=needs_npm_package("dotenv-flow")),
]


def values_loaded(box, loader, checkout, keys, through=None):
    """What a real loader makes of these keys: started directly, through `run`, or by direnv."""
    argv = (*_LOADER_COMMANDS[loader], *keys)
    if through == "run":
        return box.ctl(checkout, "run", checkout, "--", *argv).json
    prefix = ("direnv", "exec", checkout) if through == "direnv" else ()
    return box.run(*prefix, *argv, cwd=checkout).json


def statuses(result):
    return [(each["workerId"], each["status"]) for each in result["environments"]]


def assert_clean(box, *checkouts):
    for checkout in checkouts:
        assert box.git(checkout, "status", "--porcelain", "-uall") == ""


def committed_since_main(box, tree):
    return set(box.git(tree, "diff", "--name-only", "main", "HEAD").splitlines())


def everything_in(box, repo):
    """For checking that a refusal made nothing."""
    return (
        box.git(repo, "for-each-ref"),
        box.git(repo, "worktree", "list", "--porcelain"),
        sorted(path for path in repo.rglob("*") if ".git" not in path.parts),
    )
