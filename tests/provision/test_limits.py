"""Each file that setup reads, at and past each of its limits, under a cap on memory."""

import json

import pytest

from tests.provision.projects import add, everything_in
from tests.support.client import RpcError
from tests.support.memory import start_capped_daemon
from tests.support.sandbox import write

CONFIG = ".worktree.yml"


@pytest.fixture
def client(box):
    start_capped_daemon(box)
    return box.connect()


def set_up(client, repo):
    return client.call("create", path=repo, branch="t", setup=True, noInstall=True)


def linking(*paths):
    return f"root_symlinks: [{', '.join(paths)}]\n"


def path_of(size):
    return "/".join(["x" * 200] * 21)[:size]


def merges(depth):
    return "{<<: " * (depth - 1) + "{}" + "}" * (depth - 1)


def dotted_keys(dots):
    return "".join(f"k{n}" + ".a" * min(10, dots - n) + "=1\n" for n in range(0, dots, 10))


# Each has a file's name, its content for a size, the largest size, and words of the refusal.
LIMITS = {
    "config bytes": (CONFIG, lambda n: "#" * n, 1_000_000, "1 MB"),
    # The stream, the document, the mapping, its key and the list make up the rest.
    "config values": (CONFIG, lambda n: linking("&a x", *["*a"] * (n - 8)), 10_000, "10,000"),
    "config aliased text": (
        CONFIG, lambda n: linking("&a " + path_of(1000), *["*a"] * (n - 1)), 999, "1 MB"
    ),
    "config depth": (CONFIG, merges, 20, "20 levels"),
    "path bytes": (CONFIG, lambda n: linking(path_of(n)), 4095, "4,095 bytes"),
    "path depth": (CONFIG, lambda n: linking("/".join("x" * n)), 64, "64 levels"),
    "name bytes": (CONFIG, lambda n: linking("x" * n), 255, "255 bytes"),
    "wildcards": (CONFIG, lambda n: linking("/".join(["x*"] * n)), 8, "8 levels"),
    "include bytes": (".worktreeinclude", lambda n: ("*.unseen\n" * n)[:n], 1_000_000, "1 MB"),
    "manifest bytes": (
        "package.json", lambda n: ("[" + "{}," * 333_000 + "1]").ljust(n), 1_000_000, "1 MB"
    ),
    "workspace patterns": (
        "package.json",
        lambda n: json.dumps({"workspaces": [f"**/{each}" for each in range(n)]}),
        10_000,
        "10,000 patterns",
    ),
    "workspace aliases": (
        "pnpm-workspace.yaml",
        lambda n: f"packages: [&a {'x' * 100_000}{', *a' * (n - 1)}]",
        9,
        "1 MB",
    ),
    "key depth": ("pyproject.toml", lambda n: ".".join("a" * n) + " = 1", 20, "20 levels"),
    "key parts": ("pyproject.toml", dotted_keys, 100_000, "100,000 parts"),
}  # fmt: skip


@pytest.mark.parametrize(("name", "content", "limit", "named"), LIMITS.values(), ids=LIMITS)
def test_past_a_limit_nothing_is_made_and_at_it_setup_works(
    box, repo, client, name, content, limit, named
):
    members = {"member/package.json": "{}", "member/pyproject.toml": ""}
    add(box, repo, {**members, name: content(limit + 1)})
    before = everything_in(box, repo)
    with pytest.raises(RpcError, match=named) as refused:
        set_up(client, repo)
    assert (refused.value.code, name in refused.value.message) == ("CONFIG_INVALID", True)
    assert everything_in(box, repo) == before

    add(box, repo, {name: content(limit)})
    assert set_up(client, repo)["setup"]["environments"]


def test_a_long_string_with_thousands_of_aliases_is_refused(box, repo, client):
    add(box, repo, {CONFIG: linking("&a " + "x" * 100_000, *["*a"] * 9000)})
    with pytest.raises(RpcError, match="expands past the limit"):
        set_up(client, repo)


def test_a_pattern_with_thousands_of_aliases_is_searched_for_once(box, repo, client):
    for number in range(300):
        write(repo / f"data/{number}")
    add(box, repo, {CONFIG: linking("&a data/*", *["*a"] * 9000)})
    assert len(set_up(client, repo)["setup"]["assets"]) == 300


def test_a_large_manifest_is_not_parsed_again_for_each_project_beneath_it(box, repo, client):
    tables = "".join(f"[t{number}]\n" for number in range(100_000))
    root = tables + '[tool.uv.workspace]\nmembers = ["p/*"]\n'
    add(box, repo, {"pyproject.toml": root, **{f"p/{n}/pyproject.toml": "" for n in range(200)}})
    assert len(set_up(client, repo)["setup"]["environments"]) == 1


def test_a_workspace_pattern_of_many_stars_is_matched(box, repo, client):
    manifest = json.dumps({"workspaces": ["*a" * 40 + "b"]})
    members = {f"{'a' * 80}{end}/package.json": "{}" for end in "bc"}
    add(box, repo, {"package.json": manifest, **members})
    targets = [each["target"] for each in set_up(client, repo)["setup"]["environments"]]
    assert [target[-1] for target in targets] == ["t", "c"]


def test_thirty_two_projects_are_found_and_the_rest_are_named(box, repo, client):
    add(box, repo, {f"p{number:02}/package.json": "{}" for number in range(33)})
    result = set_up(client, repo)
    assert len(result["setup"]["environments"]) == 32
    assert any("left out: p32;" in warning for warning in result["warnings"])
