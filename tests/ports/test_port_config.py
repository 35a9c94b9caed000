"""The `ports` key: what is accepted, what is refused, and what `init` proposes."""

import json

import pytest

from tests.ports.helpers import create, declare
from tests.provision.projects import add, everything_in
from tests.support.sandbox import write
from worktreed.git.location import Location
from worktreed.provision.inventory import Inventory
from worktreed.provision.propose_ports import propose_ports
from worktreed.worktrees.port_config import declared_ports


def read(box, text):
    declare(box.root, text)
    return declared_ports(str(box.root))


@pytest.mark.parametrize(
    "text",
    [
        "ports: {PORT: 3000, api: 65535}",
        "\ufeffports:\r\n  PORT: '3000'  # web\r\n  \"api\": 65535\r\n",
        "ports:\n  <<: {PORT: 1, api: 65535}\n  PORT: 3000\n",
        "assets: [mistaken]\nports: {PORT: 3000, api: 65535}",
    ],
)
def test_ports_are_read_however_they_are_written(box, text):
    assert read(box, text).numbers == {"PORT": 3000, "api": 65535}


@pytest.mark.parametrize("text", ["", "ports:", "ports: {}", "ports: []", "exports: [", "- ports"])
def test_a_file_without_ports_is_no_problem_whatever_else_it_has(box, text):
    assert (read(box, text).numbers, read(box, text).problem) == ({}, None)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("B: web", "ports.B: expected a port number, but found 'web'"),
        ("B:", "ports.B: expected a port number, but found nothing"),
        ("B: 80.5", "found '80.5'"),
        ("B: true", "found 'true'"),
        ("B: 0755", "found '0755'"),
        ("B: 8080:80", "found '8080:80'"),
        ("B: [1]", "found a list"),
        ("B: 0", "ports.B: the port 0 is out of range"),
        ("B: -1", "out of range"),
        ("B: 65536", "out of range"),
        ("B: " + "9" * 5000, "out of range"),
        ("B: 3000", "ports.B: A already has the port 3000"),
        ("A: 3001", "the name 'A' is given twice"),
        ("my-port: 1", "'my-port' is not a variable name"),
        ("1ST: 1", "not a variable name"),
        ('"B\\n": 1', "not a variable name"),
        ("$(id): 1", "not a variable name"),
        ("[B]: 1", "expected a name, but found a list"),
        ("B: 1: 2", "not valid YAML"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_gets_its_line_its_cause_and_a_next_step(box, line, message):
    problem = read(box, f"ports:\n  A: 3000\n  {line}\n").problem
    assert problem.message.startswith(f"{box.root}/.worktree.yml:3: ")
    assert message in problem.message
    assert problem.hint


def test_a_list_and_too_many_ports_are_refused(box):
    assert "expected a mapping of names to ports" in read(box, "ports: [3000]").problem.message
    many = json.dumps({f"P{n}": n for n in range(1, 102)})
    assert "over the limit of 100 ports" in read(box, f"ports: {many}").problem.message


def test_a_name_that_changes_how_programs_run_is_refused(box):
    refused = """
        PATH path HOME IFS ENV SHELL PS4 CDPATH ZDOTDIR TMPDIR BASH_ENV SHELLOPTS PROMPT_COMMAND
        LD_PRELOAD LD_AUDIT DYLD_INSERT_LIBRARIES GCONV_PATH GIT_DIR GIT_SSH GIT_PORT WORKTREE_ID
        WORKTREE_PORT_OFFSET WORKTREED_SOCKET DIRENV_DIFF XDG_CONFIG_HOME NODE_OPTIONS NODE_ENV
        PYTHONPATH PYTHONSTARTUP VIRTUAL_ENV PERL5OPT RUBYLIB JAVA_TOOL_OPTIONS _JAVA_OPTIONS
        RUSTC_WRAPPER CC MAKEFILES npm_config_script_shell PIP_INDEX_URL EDITOR PAGER SSH_ASKPASS
        https_proxy SSL_CERT_FILE COMPOSE_PROJECT_NAME DOCKER_HOST KUBECONFIG CLAUDE_CONFIG_DIR
        CODEX_HOME PYTHONREPORT GOFLAGS
    """
    for name in refused.split():
        problem = read(box, f"ports: {{{name}: 3000}}").problem
        assert problem, name
        assert "would change how programs run" in problem.message
    for name in "PORT PGPORT NODE_PORT SSH_PORT HTTP_PROXY_PORT PORT_2 WEB api STORYBOOK".split():
        assert read(box, f"ports: {{{name}: 3000}}").numbers == {name: 3000}


@pytest.mark.parametrize("command", [["create"], ["create", "--setup"], ["switch", "-c"]])
def test_a_bad_port_refuses_a_create_and_leaves_nothing(box, repo, command):
    add(box, repo, {".worktree.yml": "ports:\n  PORT: web\n"})
    before = everything_in(box, repo)
    ran = box.ctl(repo, *command, "t")
    assert ran.status == 1
    assert f"CONFIG_INVALID: {repo}/.worktree.yml:2: ports.PORT: expected a port" in ran.stderr
    assert "such as `PORT: 3000`" in ran.stderr
    assert everything_in(box, repo) == before
    assert not (box.state / "ports.json").exists()


def test_ports_in_a_nested_config_are_refused_and_not_ignored(box, repo):
    add(box, repo, {"web/.worktree.yml": "ports: {PORT: 3000}\n"})
    ran = box.ctl(repo, "create", "t", "--setup")
    assert "web/.worktree.yml:1: ports: only the root's config has ports" in ran.stderr


def scripts(**named):
    return json.dumps({"scripts": named})


def services(*ports):
    return json.dumps({"services": {"db": {"ports": ports}}})


@pytest.mark.parametrize(
    ("files", "expected", "comment"),
    [
        ({".env": "\ufeffPORT=3000\r\nexport API_PORT='3001' # x\r\n#OLD_PORT=3002\r\n"},
         {"PORT": 3000, "API_PORT": 3001}, ""),
        ({".env": "PORT=4000", ".env.example": "PORT=3000\nWS_PORT=3001"},
         {"PORT": 4000, "WS_PORT": 3001}, ""),
        ({".env": "DB_PORT=5433\nSMTP_PORT=2525\nPAY_HOST=pay.example\nPAY_PORT=8443\nREPORT=2024\n"
                  "GIT_PORT=9418\nBIG_PORT=70000\nTLS_PORT=443"}, {}, ""),
        ({".env": "PORT=3000\nVITE_PORT=3000\nURL=http://localhost:3000/x"},
         {"PORT": 3000}, "Port 3000 is also in URL"),
        ({"package.json": scripts(dev="next dev")}, {"PORT": 3000}, ""),
        ({"package.json": scripts(dev="vite --port ${WEB_PORT:-5173}")}, {"WEB_PORT": 5173}, ""),
        ({"package.json": scripts(dev="next dev -p 4000")}, {}, "has the fixed port 4000"),
        ({"src/server.js": "listen(process.env.PORT || 8080)"}, {"PORT": 8080}, ""),
        ({"app.py": 'os.environ.get("APP_PORT", "8000")'}, {"APP_PORT": 8000}, ""),
        ({"config/puma.rb": 'port ENV.fetch("PORT") { 3000 }'}, {"PORT": 3000}, ""),
        ({"Makefile": "DOCS_PORT ?= 8001\n"}, {"DOCS_PORT": 8001}, ""),
        ({".env": "DB_PORT=5433\nUI=8081",
          "compose.yaml": services("${DB_PORT:-5432}:5432", "127.0.0.1:$UI:80/tcp", "6379:6379", 9,
                                   {"target": 80, "published": "${WEB_PORT:-8080}"})},
         {"DB_PORT": 5433, "UI": 8081, "WEB_PORT": 8080}, "compose.yaml has the fixed port 6379"),
        ({"web/.env": "PORT=3000", "api/.env": "PORT=4000"}, {}, "give each its own name"),
        ({"a\nports: x\x85\udcff/.env": "PORT=3000"}, {"PORT": 3000}, ""),
        ({"package.json": "[", "compose.yaml": "services: [", "tests/.env": "PORT=3000"}, {}, ""),
    ],
)  # fmt: skip
def test_a_port_is_proposed_if_a_variable_can_change_it(box, files, expected, comment):
    for name, content in files.items():
        write(box.root / name, content)
    inventory = Inventory(Location(str(box.root), "", ""), sorted(files), [])
    text = propose_ports(inventory)
    assert (read(box, text).numbers, read(box, text).problem) == (expected, None)
    assert comment in text


def test_the_ports_that_init_writes_are_leased(box, repo):
    write(repo / ".env", "PORT=3000\n")
    assert "  PORT: 3000  # from .env\n" in box.ctl(repo, "init", "--json").json["content"]
    assert list(create(box, repo, "t", "--setup")[1]["ports"]) == ["PORT"]
