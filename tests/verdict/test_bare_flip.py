"""A flip to bare and leaked variables: the verdict, and `recover`."""

import pytest

from tests.support import oracle
from tests.support.sandbox import script, write

pytestmark = pytest.mark.usefixtures("client")


@pytest.mark.parametrize("per_worktree_config", ["false", "true"])
@pytest.mark.parametrize("asked_in", ["repo", "repo/deep", "w"])
def test_a_flip_is_seen_from_anywhere_and_repaired_only_on_request(
    box, repo, asked_in, per_worktree_config
):
    tree, here = box.worktree(repo), box.root / asked_in
    write(repo / "deep/uncommitted")
    box.git(repo, "config", "extensions.worktreeConfig", per_worktree_config)
    me = box.stand_in(here)
    me.ctl("claim")
    assert me.ctl("verdict").verdict == "clear"
    box.git(tree, "config", "core.bare", "true")
    before = oracle.contents(repo)
    ran = me.ctl("verdict")
    assert ran.verdict == "bare_flip_suspected"
    assert ran.values("CORE_BARE") == ran.values("BARE_FLIP_DETECTED") == ["true"]
    assert ran.values("REPO_ROOT") == [str(box.root / asked_in.partition("/")[0])]
    shown = me.ctl("recover", "--json").json
    assert shown["repair"][0] in me.ctl("recover").stdout
    assert oracle.contents(repo) == before
    assert me.ctl("recover", "--apply", "--json").json["applied"]
    assert box.git(repo, "status", "--porcelain") == "?? deep/"
    assert me.ctl("verdict", "--exit-code").verdict == "clear"


def test_the_repair_that_is_shown_works_in_a_shell(box):
    repo = box.repo("it's here")
    box.git(repo, "config", "extensions.worktreeConfig", "true")
    box.git(repo, "config", "--worktree", "core.bare", "true")
    box.run("sh", "-c", *box.ctl(repo, "recover", "--json").json["repair"])
    assert box.git(repo, "rev-parse", "--is-bare-repository") == "false"


def test_a_flip_in_an_included_file_is_repaired_there(box, repo):
    box.git(repo, "config", "include.path", write(box.root / "included", "[core]\nbare\n"))
    assert box.ctl(repo, "recover", "--apply").status == 0
    assert box.ctl(repo, "verdict").verdict == "clear"


def test_an_empty_variable_or_one_outside_any_repository(box, repo):
    assert box.ctl(repo, "verdict", env={"GIT_DIR": ""}).verdict == "bare_flip_suspected"
    assert "unset GIT_DIR" in box.ctl(box.home, "recover", env={"GIT_DIR": repo / ".git"}).stderr


def test_a_flip_before_the_first_commit(box):
    box.git(box.root, "init", "-q", "new")
    box.git(box.root / "new", "config", "core.bare", "true")
    assert box.ctl(box.root / "new", "verdict").verdict == "bare_flip_suspected"
    assert box.ctl(box.root / "new", "recover", "--apply", "--json").json["applied"]


@pytest.mark.parametrize("layout", [".bare", ".git", "converted"])
def test_a_repository_that_is_meant_to_be_bare_is_left_so(box, repo, layout):
    project = box.root / "p"
    if layout == "converted":
        project.mkdir()
        box.git((repo / ".git").rename(project / ".git"), "config", "core.bare", "true")
    else:
        box.git(box.root, "clone", "-q", "--bare", repo, project / layout)
    if layout == ".bare":
        write(project / ".git", "gitdir: ./.bare\n")
    box.git(project, "worktree", "add", "-q", "-b", "t", "f")
    before = oracle.contents(project)
    for where in (project, project / "f"):
        ran = box.ctl(where, "verdict", "--exit-code")
        assert (ran.verdict, ran.values("CORE_BARE")) == ("clear", ["true"])
        assert "Nothing to repair" in box.ctl(where, "recover", "--apply").stdout
    assert oracle.contents(project) == before


@pytest.mark.parametrize(
    ("asked_in", "name", "value"),
    [
        ("w", "GIT_DIR", "repo/.git"),
        ("repo", "GIT_DIR", "repo/.git/worktrees/w"),
        ("w", "GIT_WORK_TREE", "repo"),
        ("w", "GIT_INDEX_FILE", "repo/.git/index"),
        ("repo", "GIT_COMMON_DIR", "elsewhere"),
    ],
)
def test_a_variable_that_leads_elsewhere(box, repo, client, asked_in, name, value):
    box.worktree(repo)
    here, env = box.root / asked_in, {name: str(box.root / value)}
    ran = box.ctl(here, "verdict", env=env)
    assert (ran.verdict, ran.values(f"LEAKED_{name}")) == ("bare_flip_suspected", [env[name]])
    assert (ran.values("REPO_ROOT"), ran.values("BARE_FLIP_COUNT")) == ([str(here)], ["1", "1"])
    assert f"\n  unset {name}\n" in box.ctl(here, "recover", env=env).stdout
    assert client.call("verdict", path=here, env=env)["verdict"] == "bare_flip_suspected"
    assert client.call("verdict", path=here)["verdict"] == "clear"


@pytest.mark.parametrize("where", ["repo", "w"])
@pytest.mark.parametrize("how", ["--allow-empty", "-a", "f"])
def test_the_variables_that_git_gives_a_hook_raise_no_alarm(box, repo, where, how):
    box.worktree(repo)
    said = box.root / "said"
    script(repo / ".git/hooks/pre-commit", f"(env; worktreectl verdict) > {said}")
    write(box.root / where / "f", "edited\n")
    box.git(box.root / where, "commit", "-qm", "hooked", how)
    assert "\nGIT_INDEX_FILE=" in "\n" + said.read_text()
    assert "\nVERDICT=clear\n" in said.read_text()


def test_recover_shows_how_head_has_moved(box, repo):
    for number in range(11):
        box.git(repo, "switch", "-qc", f"b{number}")
        lost = box.commit(repo, message="red \x1b[31m")
    box.git(repo, "reset", "-q", "--hard", "main")
    moves = box.ctl(repo, "recover", "--json").json["moves"]
    expected = box.git(repo, "reflog", "-20", "--format=%H %gs").split("\n")
    assert [f"{move['commit']} {move['reason']}" for move in moves] == expected
    shown = box.ctl(repo, "recover").stdout
    assert lost[:10] in shown
    assert "\x1b" not in shown
