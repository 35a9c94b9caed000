"""Each worktree's own numbers for the ports that its repository names."""

import fcntl
import json
import shutil
import socket
import sys

import pytest

from tests.ports.helpers import create, declare, env_of_direnv, env_of_run, parse_env, ports_in
from tests.provision.projects import add, assert_clean, needs, pretend
from tests.status.test_ports import server
from tests.support.sandbox import write
from worktreed.lifecycle import named_ports
from worktreed.lifecycle.named_ports import LeaseRequest, lease_ports
from worktreed.store.port_table import Declaration

MAIN_PORTS = {"PORT": 3000, "API_PORT": 3001}


@pytest.fixture
def repo(repo):
    declare(repo)
    return repo


@pytest.fixture
def sole_listener(box):
    """No other test listens on a leased port meanwhile, so that a free one stays free."""
    lock = open(__file__)  # noqa: SIM115
    box.defer(lock.close)
    fcntl.flock(lock, fcntl.LOCK_EX)


def listen(box, port, host="127.0.0.1"):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if family == socket.AF_INET6:
        try:
            socket.create_server(("::1", 0), family=family).close()
        except OSError:
            pytest.skip("there is no IPv6 loopback address")
    listener = socket.create_server((host, port), family=family)
    box.defer(listener.close)
    return listener


def table(box):
    return json.loads((box.state / "ports.json").read_text())


def leased(box):
    return sorted(port for each in table(box)["leases"].values() for port in each["ports"].values())


def rows(worktrees):
    return {
        each["id"]: {port["name"]: (port["port"], port["listening"]) for port in each["ports"]}
        for each in worktrees
    }


@pytest.mark.parametrize("options", [[], ["--no-daemon"]])
def test_main_keeps_its_ports_and_a_plain_create_leases_others(box, repo, options):
    tree, result = create(box, repo, "t", *options)
    assert result["ports"].keys() == MAIN_PORTS.keys()
    assert len({*result["ports"].values(), *MAIN_PORTS.values()}) == 4
    env = env_of_run(box, tree, *options)
    assert ports_in(env) == result["ports"]
    assert env["WORKTREE_PORT_OFFSET"] == str(result["portOffset"])
    assert ports_in(env_of_run(box, repo, *options)) == MAIN_PORTS
    switched = box.ctl(repo, *options, "switch", "t", "--", "env", "-0")
    assert ports_in(parse_env(switched.stdout)) == result["ports"]
    assert_clean(box, tree)


def test_concurrent_creates_in_two_repositories_get_distinct_ports(box, repo):
    other = box.repo("other")
    declare(other)
    box.serve()
    creates = [
        box.popen("worktreectl", *options, "create", name, "--json", cwd=each)
        for each in (repo, other)
        for name, options in (("a", []), ("b", ["--no-daemon"]))
    ]
    ports = [port for each in creates for port in json.load(each.stdout)["ports"].values()]
    assert sorted(ports) == sorted(set(ports)) == leased(box)
    assert len(ports) == 8


def test_one_worktrees_second_port_is_never_anothers_first(box, repo):
    """Every search is made to start at the same port, in processes that race for the table."""
    code = """
import anyio, sys
from worktreed.lifecycle import named_ports as n
n._search_order = lambda git_dir: n.LEASED_RANGE
declaration = n.Declaration(sys.argv[1], {"PORT": 3000, "API_PORT": 3001})
print(flush=True); input()
for git_dir in sys.argv[2:]:
    print(*anyio.run(n.lease_ports, n.LeaseRequest("r", declaration, git_dir, {})).values())
"""
    racers = []
    for racer in "abc":
        git_dirs = [write(box.root / f"{racer}{n}/commondir").parent for n in range(10)]
        racers.append(box.popen(sys.executable, "-c", code, repo, *git_dirs))
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.write(b"\n")
        racer.stdin.flush()
    ports = [int(port) for racer in racers for port in racer.stdout.read().split()]
    assert sorted(ports) == sorted(set(ports)) == leased(box)
    assert len(ports) == 60


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_port_that_another_program_has_is_not_leased(box, repo, sole_listener, host):
    def lease():
        ports = create(box, repo, "t")[1]["ports"]
        assert box.ctl(repo, "remove", "t").status == 0
        return ports

    first = lease()
    assert lease() == first
    listen(box, first["PORT"], host)
    assert first["PORT"] not in lease().values()


def test_a_lease_avoids_what_any_known_main_checkout_declares(box, repo, sole_listener):
    _, result = create(box, repo, "t")
    box.ctl(repo, "remove", "t")
    other = box.repo("other")
    declare(other, f"ports: {json.dumps(result['ports'])}\n")
    box.ctl(other, "list")
    tree, again = create(box, repo, "t")
    assert set(again["ports"].values()).isdisjoint(result["ports"].values())

    port = again["ports"]["PORT"]
    declare(other, f"ports: {{PORT: {port}}}\n")
    assert ports_in(env_of_run(box, other)) == {"PORT": port}
    ran = box.ctl(tree, "run", "t", "--", "env", "-0")
    now = ports_in(parse_env(ran.stdout))
    assert now["API_PORT"] == again["ports"]["API_PORT"]
    assert f"PORT of t is now {now['PORT']}, because {port} is taken" in ran.stderr


def test_a_lease_outlasts_its_own_server_a_restart_and_a_move(box, repo, sole_listener):
    tree, result = create(box, repo, "t")
    listener = listen(box, result["ports"]["PORT"])
    box.ctl(repo, "daemon", "stop")
    box.git(repo, "worktree", "move", tree, tree := box.root / "elsewhere")
    declare(repo, "ports: {API_PORT: 4001, PORT: 4000}\n")
    assert ports_in(env_of_run(box, tree, "--no-daemon")) == result["ports"]
    listener.close()
    repo = repo.rename(box.root / "renamed")
    box.git(repo, "worktree", "repair")
    assert ports_in(env_of_run(box, tree, "--no-daemon")) == result["ports"]
    assert leased(box) == sorted(result["ports"].values())


def test_a_copy_of_a_repository_gets_leases_of_its_own(box, repo):
    tree, result = create(box, repo, "t")
    copy = shutil.copytree(repo, box.root / "copy", ignore=shutil.ignore_patterns("fsmonitor--*"))
    copied_tree = copy / tree.relative_to(repo)
    write(copied_tree / ".git", f"gitdir: {copy}/.git/worktrees/t\n")
    write(copy / ".git/worktrees/t/gitdir", f"{copied_tree}/.git\n")
    env, original = env_of_run(box, copied_tree), env_of_run(box, tree)
    assert set(ports_in(env).values()).isdisjoint(result["ports"].values())
    assert ports_in(original) == result["ports"]
    assert env["COMPOSE_PROJECT_NAME"] != original["COMPOSE_PROJECT_NAME"]


def test_leases_go_with_their_worktree_or_repository_however_it_went(box, repo):
    other = box.repo("other")
    declare(other)
    create(box, repo, "ours")
    by_git, _ = create(box, repo, "by-git")
    create(box, other, "with-repository")
    box.ctl(repo, "remove", "ours")
    box.git(repo, "worktree", "remove", by_git)
    shutil.rmtree(other)
    _, result = create(box, repo, "last")
    assert leased(box) == sorted(result["ports"].values())
    assert list(table(box)["declarations"]) == [f"{repo}/.git"]


def test_undo_brings_the_ports_back_unless_one_was_taken(box, repo, sole_listener):
    tree, result = create(box, repo, "t")
    box.ctl(repo, "remove", "t")
    declare(repo, "ports: {PORT: 4000, API_PORT: 4001}\n")
    env_of_run(box, repo)
    assert leased(box) == []
    assert box.ctl(repo, "undo", "--json").json["warnings"] == []
    assert set(leased(box)) >= set(result["ports"].values())
    assert ports_in(env_of_run(box, tree)) == result["ports"]

    box.ctl(repo, "remove", "t")
    listen(box, taken := result["ports"]["PORT"])
    warnings = box.ctl(repo, "undo", "--json").json["warnings"]
    now = ports_in(env_of_run(box, tree))
    assert warnings == [f"PORT of t is now {now['PORT']}, because {taken} is taken"]
    assert now["API_PORT"] == result["ports"]["API_PORT"]


def test_leases_follow_edits_of_the_config(box, repo):
    tree, result = create(box, repo, "t")
    declare(repo, "ports: {PORT: 3000, ADMIN_PORT: 3002}\n")
    now = ports_in(env_of_run(box, tree))
    assert (now.keys(), now["PORT"]) == ({"PORT", "ADMIN_PORT"}, result["ports"]["PORT"])
    assert leased(box) == sorted(now.values())

    declare(repo, "ports: {PORT: soon}\n")
    ran = box.ctl(tree, "run", "t", "--", "env", "-0")
    assert ports_in(parse_env(ran.stdout)) == now
    for said in (ran.stderr, box.ctl(repo, "status").stderr):
        assert ".worktree.yml:1: ports.PORT: expected a port number" in said

    (repo / ".worktree.yml").unlink()
    assert ports_in(env_of_run(box, tree)) == {}
    assert leased(box) == []


def test_a_worktree_that_git_made_gets_a_lease_that_setup_keeps(box, repo):
    tree = box.worktree(repo)
    ports = ports_in(env_of_run(box, tree))
    assert sorted(ports.values()) == leased(box)
    assert box.ctl(repo, "setup", "w", "--json").json["ports"] == ports


def test_a_bare_repository_takes_its_ports_from_the_default_branchs_checkout(box):
    _, bare = box.clone()
    box.git(bare, "worktree", "add", "-q", main := box.root / "main", "main")
    declare(main)
    tree, result = create(box, bare, "t")
    assert ports_in(env_of_run(box, main)) == MAIN_PORTS
    assert ports_in(env_of_run(box, tree)) == result["ports"]
    assert leased(box) == sorted(result["ports"].values()) != []


def test_a_branch_cannot_add_a_variable_and_setup_says_so(box, repo):
    tree, result = create(box, repo, "t")
    add(box, tree, {".worktree.yml": "ports: {PORT: 3000, NEW_PORT: 4000}\n"})
    warnings = box.ctl(repo, "setup", "t", "--json").json["warnings"]
    assert any("NEW_PORT" in each and "main checkout" in each for each in warnings)
    assert ports_in(env_of_run(box, tree)) == result["ports"]


def test_a_worktree_does_not_inherit_the_variables_of_the_one_that_it_was_made_from(box, repo):
    parent, parents = create(box, repo, "parent")
    inside = env_of_run(box, parent)
    ran = box.ctl(parent, "create", "child", "--", "env", "-0", env=inside)
    child = parse_env(ran.stdout)
    assert set(ports_in(child).values()) == set(leased(box)) - set(parents["ports"].values())
    assert child["WORKTREE_ID"] == "child"
    assert child["COMPOSE_PROJECT_NAME"].startswith("repo-child-")

    in_main = env_of_run(box, repo, env=inside)
    assert (ports_in(in_main), "COMPOSE_PROJECT_NAME" in in_main) == (MAIN_PORTS, False)
    assert ports_in(env_of_run(box, box.worktree(box.repo("no-ports")), env=inside)) == {}


def test_installs_and_configured_commands_get_the_ports(box, repo):
    add(box, repo, {"package.json": '{"dependencies": {"a": "1"}}', "package-lock.json": "{}"})
    pretend(box, "npm", f"env -0 > {box.root}/install")
    for key in ("postSetup", "preRemove"):
        box.git(repo, "config", f"worktreed.{key}", f"env -0 > {box.root}/{key}")
    _, result = create(box, repo, "t", "--setup")
    assert box.ctl(repo, "remove", "t").status == 0
    for name in ("install", "postSetup", "preRemove"):
        assert ports_in(parse_env((box.root / name).read_text())) == result["ports"], name


@needs("direnv")
@pytest.mark.parametrize("envrc", [None, "dotenv\n", "export PORT=3000\n"])
def test_direnv_gives_the_lease_although_the_project_sets_the_usual_port(box, repo, envrc):
    write(repo / ".git/info/exclude", ".envrc\n")
    write(repo / ".env", "PORT=3000\nAPI_PORT=3001\n")
    if envrc:
        box.run("direnv", "allow", write(repo / ".envrc", envrc))
    tree, result = create(box, repo, "t", "--setup")
    assert ports_in(env_of_direnv(box, tree)) == result["ports"]
    assert ports_in(env_of_run(box, tree)) == result["ports"]
    assert box.ctl(repo, "setup", "t", "--json").json["warnings"] == []

    declare(repo, "ports: {PORT: 3000, API_PORT: 3001, ADMIN_PORT: 3002}\n")
    ports = ports_in(env_of_run(box, tree))
    assert len(ports) == 3
    assert ports_in(env_of_direnv(box, tree)) == ports


@needs("direnv")
def test_run_from_a_shell_in_another_worktree_gives_the_envrc_its_own_ports(box, repo):
    add(box, repo, {".envrc": "export URL=http://localhost:$PORT PORT=3000\n"})
    box.run("direnv", "allow", repo)
    one, _ = create(box, repo, "one", "--setup")
    two, result = create(box, repo, "two", "--setup")
    env = env_of_run(box, two, env=env_of_direnv(box, one))
    assert ports_in(env) == result["ports"]
    assert env["URL"] == f"http://localhost:{env['PORT']}"


def test_a_damaged_table_is_left_alone_and_programs_keep_their_ports(box, repo, sole_listener):
    tree, result = create(box, repo, "t")
    file = write(box.state / "ports.json", "rubbish")
    ran = box.ctl(tree, "run", "t", "--", "env", "-0")
    assert ports_in(parse_env(ran.stdout)) == result["ports"]
    assert "the ports of t are not leased" in ran.stderr
    assert "ports.json is damaged" in box.ctl(repo, "status").stderr
    assert file.read_text() == "rubbish"
    file.unlink()
    assert ports_in(env_of_run(box, tree)) == result["ports"]


@pytest.mark.anyio
async def test_a_full_range_is_reported(box, monkeypatch):
    monkeypatch.setattr(named_ports, "LEASED_RANGE", range(20000, 20001))
    git_dir = str(write(box.root / "w/commondir").parent)
    request = LeaseRequest("r", Declaration(str(box.root), MAIN_PORTS), git_dir, {})
    with pytest.raises(named_ports.Failure, match="no port from 20000 to 20000 is free"):
        await lease_ports(request)


def test_rows_and_subscribers_follow_leases_servers_and_edits(box, repo, client, sole_listener):
    def wait_for(expected):
        while rows(client.receive()["params"]["worktrees"]) != expected:
            pass
        assert rows(box.ctl(repo, "status", "--json").json["worktrees"]) == expected

    # No event is sent for an ignored file.
    write(repo / ".git/info/exclude", ".worktree.yml\n")
    tree = box.worktree(repo)
    main = {name: (port, False) for name, port in MAIN_PORTS.items()}
    client.call("subscribe", path=repo)
    ports = ports_in(env_of_run(box, tree))
    own = {name: (port, False) for name, port in ports.items()}
    wait_for({"repo": main, "w": own})

    tell = server(box, tree)
    own |= {"PORT": (tell(f"listen(port={ports['PORT']})"), True), None: (tell("listen()"), True)}
    wait_for({"repo": main, "w": own})

    declare(repo, "ports: {PORT: 3000}\n")
    del main["API_PORT"], own["API_PORT"]
    wait_for({"repo": main, "w": own})
    listed = box.ctl(repo, "--no-daemon", "status", "--json").json["worktrees"]
    assert rows(listed) == {"repo": main, "w": own}
