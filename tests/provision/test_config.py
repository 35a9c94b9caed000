"""`.worktree.yml` as people save it, and as they get it wrong."""

import os
from pathlib import Path

import pytest

from tests.provision.projects import add, everything_in, provision
from tests.support.sandbox import write

CLEAN = """\
assets:
  source: null
  symlink:
    - data
  copy:
    - .env
environments:
  - path: api
    type: python
"""
BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 9)}]\n"
    for old, new in zip("abcdefghijk", "bcdefghijkl", strict=True)
)


@pytest.fixture
def repo(box, repo):
    add(box, repo, {"api/requirements.txt": ""})
    write(repo / ".env", "secret")
    write(repo / "data/x")
    return repo


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n"),
        f"---\n{CLEAN}---\n",
        CLEAN.replace(" null", ""),
        CLEAN.replace("null", "~"),
        CLEAN.replace("null", '""'),
        CLEAN.replace("null", "./"),
        CLEAN.replace("null", "~/../repo"),
        CLEAN.replace("data", "data/").replace("api", "./api/"),
        CLEAN.replace("\n    - ", " "),
        CLEAN.replace("  - path", "    path"),
        CLEAN.replace("python", "Python"),
        CLEAN.replace("    type: python\n", ""),
        CLEAN.replace("path: api\n    type: python", "api"),
        CLEAN.replace("- .env", "- '.e*'\n    -"),
        CLEAN.replace("  copy:\n    - .env", "  <<: {copy: [.env]}"),
    ],
)
def test_every_spelling_means_the_same(box, repo, saved):
    (repo / ".worktree.yml").write_bytes(os.fsencode(saved))
    tree, result = provision(box, repo, "--no-install", "--no-daemon")
    assert (tree / "data").readlink() == repo / "data"
    assert (tree / ".env").read_text() == "secret"
    assert [(each["target"], each["type"]) for each in result["environments"]] == [
        (str(tree / "api"), "python")
    ]
    assert [warning for warning in result["warnings"] if "direnv" not in warning] == []


@pytest.mark.parametrize("saved", ["", "# nothing yet\n", "---\n", "assets:\nenvironments:\n"])
def test_one_that_says_nothing_gives_no_assets_and_infers_projects(box, repo, saved):
    write(repo / ".worktree.yml", saved)
    _, result = provision(box, repo, "--no-install")
    assert (result["mode"], result["assets"], len(result["environments"])) == ("config", [], 1)


@pytest.mark.parametrize(
    ("saved", "advice"),
    [
        ("version: 1", "use these keys: assets"),
        ("version: 2\nhooks: {post_create: [make]}\nenv: {A: b}", "use these keys: assets"),
        ("copy: [x]\nname: shop", "'copy' belongs under `assets`"),
        ("name: shop\nport: 3000", "did you mean 'ports'?"),
    ],
)
def test_another_tools_file_gets_a_warning_and_then_inference(box, repo, saved, advice):
    write(repo / ".worktree.yml", saved)
    tree, result = provision(box, repo, "--no-install")
    (warning,) = [each for each in result["warnings"] if "another tool's" in each]
    assert advice in warning
    assert ("did you mean" in warning) == ("did you mean" in advice)
    assert (result["mode"], (tree / ".env").read_text()) == ("inference", "secret")


@pytest.mark.parametrize(
    ("saved", "mode", "assets"),
    [
        ("commands: {check: make}", "inference", {".env", "data", "api/.env"}),
        ("version: 1\nports: {PORT: 3000}\ncommands:", "inference", {".env", "data", "api/.env"}),
        ("assets:\ncommands: {check: make}", "config", set()),
        ("version: 1\nassets: {symlink: data}", "config", {"data"}),
    ],
)
def test_ports_and_commands_alone_leave_the_assets_to_inference(box, repo, saved, mode, assets):
    write(repo / ".worktree.yml", saved)
    _, result = provision(box, repo, "--no-install")
    assert (result["mode"], {each["path"] for each in result["assets"]}) == (mode, assets)


@pytest.mark.parametrize(
    "saved", ["assets:\nhooks: x", "commands: {deploy: x}", "environments: [{type: fortran}]"]
)
def test_no_name_is_suggested_unless_one_is_close(box, repo, saved):
    write(repo / ".worktree.yml", saved)
    ran = box.ctl(repo, "provision", "task")
    assert ran.code == "CONFIG_INVALID"
    assert "did you mean" not in ran.stderr
    assert "hint: use one of: " in ran.stderr


def test_an_empty_list_of_environments_means_none(box, repo):
    write(repo / ".worktree.yml", "environments: []\n")
    assert provision(box, repo)[1]["environments"] == []


def test_a_number_in_a_list_is_a_name(box, repo):
    write(repo / "1.10", "kept")
    write(repo / ".worktree.yml", "assets: {copy: [1.10]}")
    assert (provision(box, repo, "--allow-dirty", "--no-install")[0] / "1.10").read_text() == "kept"


@pytest.mark.parametrize(
    ("saved", "named"),
    [
        ("asset:\n  copy: []", [":1", "'asset'", "'assets'"]),
        ("assets:\n  symlinks: [x]", [":2", "'symlinks'", "'symlink'"]),
        ("comands: {setup: make}", [":1", "'comands'", "'commands'"]),
        ("version: 1\nCommands: {setup: make}", [":2", "'commands'"]),
        ("commands: {set_up: make}", ["commands", "'setup'"]),
        ("commands: {test: make}", ["commands", "'check'"]),
        ("commands:\nsetup: make", [":2", "under `commands`"]),
        ("commands: make", ["commands", "setup, check, teardown"]),
        ("commands: {setup: [a, b]}", ["commands.setup", "a list", "&&"]),
        ('commands: {check: "a\\0b"}', ["commands.check", "U+0000"]),
        ('commands: {check: "\\ud800"}', ["commands.check", "U+D800"]),
        ("assets:\ncopy: [x]", [":2", "under `assets`"]),
        ("environments:\n- type: pyhton", ["environments.type", "'python'"]),
        ("environments:\n- type: npm", ["'node'"]),
        ("environments:\n- type: [go]", ["environments.type", "a list"]),
        ("environments:\n- pth: api", ["'path'"]),
        ("environments:\n- {path: apy, type: go}", ["environments.path", "'api'"]),
        ("environments: [data]", ["give its `type`"]),
        ("environments: [{path: .., type: go}]", ["outside the worktree"]),
        ("environments: 5", ["environments", "'5'"]),
        ("assets: [x]", ["assets", "a list"]),
        ("assets: {copy: 5}", ["assets.copy"]),
        ("assets: {copy: [{a: b}]}", ["assets.copy", "a mapping"]),
        ("assets: {source: [a, b]}", ["assets.source"]),
        ('assets: {copy: ["a\\0b"]}', ["assets.copy"]),
        ('assets: {copy: ["\\ud800"]}', ["assets.copy"]),
        ('a: "\\U99999999"', ["out of range"]),
        ("assets: {copy: ['**/.env']}", [".worktreeinclude"]),
        ("assets:\n  source:\u00a0x\n  copy: y", ["non-breaking space"]),
        ("skip_branch_command: maybe", ["skip_branch_command", "true or false"]),
        ("assets: {}\nassets: {}", [":2", "twice"]),
        ("assets: {}\n---\nassets: {}", ["second"]),
        ("- a list", ["a mapping"]),
        ("assets:\n\tcopy: []", [":2", "indent with spaces"]),
        ("assets:\n  copy:\n  - *.env", [":3", "quotes"]),
        ("# caf\udce9\n", ["UTF-8"]),
        ("assets: !!python/object/apply:os.system [touch pwned]", ["tag"]),
        ("assets: {copy: [../x]}", ["outside the worktree"]),
        ("assets: {copy: [api/../../x]}", ["outside the worktree"]),
        ("assets: {symlink: [/etc/passwd]}", ["outside the worktree"]),
        ("root_symlinks: [~/.ssh]", ["outside the worktree"]),
        ("assets: {copy: [.git/config]}", ["git's own"]),
        ("assets: {copy: [.]}", ["the project itself"]),
        ("assets: {symlink: [data], copy: [data/x]}", ["by the link data"]),
        pytest.param("#" * 1_000_001, ["1 MB"], id="large"),
        pytest.param(BOMB, ["expands past"], id="aliases"),
        pytest.param(
            f"root_symlinks: [&a {'x' * 100_000}{', *a' * 9000}]", ["expands past"], id="long-alias"
        ),
        pytest.param("assets: &a [*a]", ["expands past"], id="recursive"),
        pytest.param("[" * 100_000, ["expands past"], id="deep"),
    ],
)
def test_a_wrong_one_is_refused_before_anything_is_made(box, repo, saved, named):
    config = write(repo / ".worktree.yml", saved)
    before = everything_in(box, repo)
    ran = box.ctl(repo, "provision", "task", "--no-daemon")
    assert (ran.status, ran.code) == (1, "CONFIG_INVALID")
    assert [part for part in (str(config), *named) if part not in ran.stderr] == []
    assert everything_in(box, repo) == before


@pytest.mark.parametrize("target", ["home", "repo/.git"])
def test_a_destination_behind_a_link_is_refused(box, repo, target):
    (repo / "out").symlink_to(box.root / target)
    write(box.root / "assets/out/planted")
    box.git(repo, "add", "out")
    add(box, repo, {".worktree.yml": "assets: {source: ../assets, copy: [out/planted]}"})
    assert "by a link" in box.ctl(repo, "provision", "task").stderr
    assert not (box.root / target / "planted").exists()


def test_a_wrong_one_on_the_branch_undoes_the_create(box, repo):
    other = box.worktree(repo, "theirs")
    add(box, other, {".worktree.yml": "assets: {copy: [../x]}"})
    box.git(repo, "worktree", "remove", other)
    before = everything_in(box, repo)
    assert box.ctl(repo, "create", "theirs", "--setup").code == "CONFIG_INVALID"
    assert everything_in(box, repo) == before


def test_a_link_to_a_pipe_is_not_read(box, repo):
    os.mkfifo(box.root / "pipe")
    (repo / ".worktree.yml").symlink_to(box.root / "pipe")
    assert box.ctl(repo, "provision", "task").code == "CONFIG_INVALID"


def test_a_missing_source_stops_it(box, repo):
    write(repo / ".worktree.yml", "assets: {source: ../absent, copy: [.env]}")
    before = everything_in(box, repo)
    assert box.ctl(repo, "provision", "task").code == "ASSETS_MISSING"
    assert everything_in(box, repo) == before


def test_the_branchs_own_version_counts_else_the_main_checkouts_latest(box, repo):
    add(box, repo, {".worktree.yml": "environments: []\n"})
    plain, edited = box.worktree(repo, "plain"), box.worktree(repo, "edited")
    write(edited / ".worktree.yml", "environments: []\nroot_symlinks: [data]\n")
    write(repo / ".worktree.yml", "environments: []\nassets: {copy: .env}\n")
    for tree, expected in ((plain, ".env"), (edited, "data")):
        assert [each["path"] for each in box.ctl(tree, "setup", "--json").json["assets"]] == [
            expected
        ]


def test_the_other_extension_gets_a_warning(box, repo):
    add(box, repo, {".worktree.yaml": CLEAN})
    assert "is not read" in provision(box, repo, "--no-install")[1]["warnings"][0]


def test_init_writes_what_inference_would_do(box, repo):
    add(box, repo, {f"{name}/package.json": "{}" for name in ("no", "2024", "a: b", "é 😀")})
    write(repo / "a: b/.env")
    write(box.root / "repo-assets/models/big")

    def outcome():
        tree, result = provision(box, repo, "--no-install")
        assets = {
            (a["action"], a["path"], a["source"].replace(str(tree), "")) for a in result["assets"]
        }
        return assets, [Path(each["target"]).name for each in result["environments"]]

    inferred = outcome()
    shown = box.ctl(repo, "init", "--dry-run").stdout
    assert not (repo / ".worktree.yml").exists()
    assert box.ctl(repo / "api", "init").stdout == shown == (repo / ".worktree.yml").read_text()
    assert outcome() == inferred
    assert tuple(map(len, inferred)) == (5, 5)

    write(repo / ".worktree.yml", "# mine")
    assert box.ctl(repo, "init").code == "CONFIG_EXISTS"
    assert (repo / ".worktree.yml").read_text() == "# mine"
