"""`create`: where it puts a worktree, what it starts from, and what it refuses."""

import http.server
import threading
from pathlib import Path

import pytest

from tests.support import oracle
from tests.support.sandbox import script, write

ROOT = ".claude/worktrees"


def create(box, cwd, *args, **options):
    ran = box.ctl(cwd, "create", *args, **options)
    assert ran.status == 0, ran
    return Path(ran.stdout.removesuffix("\n")), ran.stderr


def head(box, tree, name="HEAD"):
    return box.git(tree, "rev-parse", name)


def push_from_elsewhere(box, origin, branch="main"):
    seed = box.root / "clone-seed"
    commit = box.commit(seed, "theirs")
    box.git(seed, "push", "-q", origin, f"HEAD:refs/heads/{branch}")
    return commit


def test_it_prints_only_the_path_and_leaves_both_checkouts_clean(box, repo):
    ran = box.ctl(repo, "create", "--branch", "feat/login/form")
    tree = repo / ROOT / "login-form"
    assert (ran.status, ran.stdout) == (0, f"{tree}\n")
    assert f"from main ({head(box, repo)[:10]})" in ran.stderr
    assert oracle.worktrees(box, repo)[1] == (str(tree), head(box, repo), "feat/login/form")
    assert (tree / "f").read_text() == "one\n"
    assert box.git(repo, "status", "--porcelain") == box.git(tree, "status", "--porcelain") == ""
    assert "locked" not in box.git(repo, "worktree", "list", "--porcelain")


@pytest.mark.parametrize(
    ("branch", "id"),
    [
        ("feature/a", "a"),
        ("hotfix/a/b", "a-b"),
        ("refactor/a", "a"),
        ("feat/fix/a", "a"),
        ("docs/a", "docs-a"),
        ("fixture", "fixture"),
        ("fix/größe", "größe"),
    ],
)
def test_the_id_is_the_branch_less_its_prefix(client, repo, branch, id):
    assert client.call("create", path=repo, branch=branch)["id"] == id


BAD_NAMES = ["../x", "../../../esc", "-x", "@{-1}", "", " ", "a\nb", ".", "..", "x" * 300]


@pytest.mark.parametrize("option", ["--branch", "--id"])
def test_a_bad_name_is_refused_before_any_write(box, repo, option):
    box.git(repo, "switch", "-qc", "previous")
    box.git(repo, "switch", "-q", "main")
    before = oracle.contents(repo)
    only_here = (
        ["a..b", "a.lock", "HEAD", "refs/heads/x", "a b"] if option == "--branch" else ["a/b"]
    )
    for name in BAD_NAMES + only_here:
        ran = box.ctl(repo, "create", "--branch=good", f"{option}={name}")
        assert (ran.status, ran.code, ran.stdout) == (1, "INVALID_NAME", ""), name
    assert oracle.contents(repo) == before


@pytest.mark.parametrize("command", ["remove", "undo"])
def test_a_bad_name_is_no_worktree_to_the_other_commands(box, repo, command):
    tree = box.worktree(repo)
    for name in ("../x", "-x", "@{-1}", "", "a\nb"):
        ran = box.ctl(tree, command, "--", name)
        assert (ran.status, ran.code) == (1, "INVALID_NAME"), name
    assert not (repo / ".git/worktreed").exists()


@pytest.mark.parametrize(("existing", "wanted"), [("feat", "feat/x"), ("feat/x", "feat")])
def test_a_branch_that_cannot_exist_beside_another_is_refused(box, repo, existing, wanted):
    box.git(repo, "branch", existing)
    before = oracle.contents(repo)
    ran = box.ctl(repo, "create", wanted)
    assert ran.code == "INVALID_NAME"
    assert existing in ran.stderr
    assert oracle.contents(repo) == before


def test_base_branches_are_protected(box):
    repo = box.repo("repo", "-b", "trunk")
    box.git(box.root, "clone", "-q", repo, "clone")
    for branch in ("main", "master", "develop", "trunk"):
        assert box.ctl(box.root / "clone", "create", branch).code == "PROTECTED_BRANCH"


def test_a_taken_branch_or_folder_is_refused_and_left_alone(box, repo):
    create(box, repo, "feat/a")
    write(repo / ROOT / "leftover/notes", "mine\n")
    before = oracle.contents(repo)
    assert box.ctl(repo, "create", "feat/a", "--id", "b").code == "BRANCH_CONFLICT"
    assert box.ctl(repo, "create", "fix/a").code == "WORKTREE_EXISTS"
    assert box.ctl(repo, "create", "leftover").code == "WORKTREE_EXISTS"
    assert oracle.contents(repo) == before


def test_a_branch_that_another_worktree_is_rebasing_is_a_conflict(box, repo):
    tree = box.worktree(repo, branch="t")
    box.commit(tree)
    box.git(tree, "rebase", "-i", "main", env={"GIT_SEQUENCE_EDITOR": "sed -i s/^pick/edit/"})
    assert box.ctl(repo, "create", "t").code == "BRANCH_CONFLICT"
    assert len(oracle.worktrees(box, repo)) == 2


def test_a_worktree_deleted_by_hand_is_named_with_a_remedy_that_works(box, repo):
    tree, _ = create(box, repo, "a")
    box.run("rm", "-rf", tree)
    ran = box.ctl(repo, "create", "z", "--id", "a")
    assert ran.code == "WORKTREE_EXISTS"
    assert box.git(repo, "branch", "--list", "z") == ""
    assert box.ctl(repo, *ran.stderr.rpartition("worktreectl ")[2].split()).status == 0
    assert create(box, repo, "z", "--id", "a")[0] == tree


def test_the_default_base_is_the_setting_then_develop_then_the_default_branch(box):
    clone, origin = box.clone()
    box.git(clone, "remote", "set-head", "origin", "-d")
    box.git(clone, "switch", "-qc", "side")
    side = box.commit(clone)
    assert head(box, create(box, clone, "a")[0]) == head(box, clone, "main")
    develop = push_from_elsewhere(box, origin, "develop")
    assert head(box, create(box, clone, "b")[0]) == develop
    box.git(clone, "config", "worktreed.base", "side")
    assert head(box, create(box, clone, "c")[0]) == side


def test_a_base_that_is_missing_is_an_error(box, repo):
    for base in ("develop", "--all", ""):
        assert box.ctl(repo, "create", "a", f"--base={base}").code == "BASE_NOT_FOUND"
    box.git(repo, "config", "worktreed.base", "typo")
    assert "worktreed.base" in box.ctl(repo, "create", "a").stderr
    assert len(oracle.worktrees(box, repo)) == 1


def test_a_base_may_be_a_tag_a_commit_or_the_callers_head(box, repo):
    first = head(box, repo)
    box.git(repo, "tag", "-am", "one", "v1")
    tree = box.worktree(repo)
    theirs = box.commit(tree)
    for name, base, commit in [("a", "v1", first), ("b", first[:8], first), ("c", "HEAD", theirs)]:
        assert head(box, create(box, tree, name, "--base", base)[0]) == commit


def test_the_base_is_fetched_and_a_new_branch_does_not_track_it(box):
    clone, origin = box.clone()
    box.git(clone, "config", "branch.autoSetupMerge", "always")
    old, new = head(box, clone), push_from_elsewhere(box, origin)
    assert head(box, create(box, clone, "offline", "--no-fetch")[0]) == old
    tree, said = create(box, clone, "a")
    assert (head(box, tree), head(box, clone)) == (new, old)
    assert "from origin/main" in said
    assert box.git(clone, "config", "branch.a.merge", check=False) == ""
    tree, said = create(box, clone, "b", "--base", "main")
    assert head(box, tree) == old
    assert "main is 1 commit behind origin/main" in said


def test_a_diverged_base_says_which_commits_are_left_out(box):
    clone, origin = box.clone()
    box.commit(clone)
    pushed = push_from_elsewhere(box, origin)
    tree, said = create(box, clone, "a")
    assert head(box, tree) == pushed
    assert "started from origin/main, without your 1 local commit on main" in said


def test_unpushed_commits_on_the_base_are_kept(box):
    clone, _origin = box.clone()
    unpushed = box.commit(clone)
    assert head(box, create(box, clone, "a")[0]) == unpushed


def test_existing_branches_are_checked_out(box):
    clone, origin = box.clone()
    local = box.git(clone, "commit-tree", "-m", "local", "-p", "HEAD", "HEAD^{tree}")
    box.git(clone, "branch", "mine", local)
    assert head(box, create(box, clone, "mine")[0]) == local
    remote = push_from_elsewhere(box, origin, "theirs")
    tree, _ = create(box, clone, "theirs")
    assert head(box, tree) == remote
    assert box.git(tree, "rev-parse", "--abbrev-ref", "@{u}") == "origin/theirs"


def test_a_name_whose_remote_branch_was_deleted_starts_anew(box):
    clone, origin = box.clone()
    old = push_from_elsewhere(box, origin, "fix/lint")
    box.git(clone, "fetch", "-q")
    box.git(origin, "branch", "-D", "fix/lint")
    tree, said = create(box, clone, "fix/lint")
    assert head(box, tree) == head(box, clone, "main")
    assert "origin/fix/lint is gone" in said
    assert head(box, clone, "origin/fix/lint") == old


def test_it_fetches_no_other_branch(box):
    clone, origin = box.clone()
    for branch in ("api", "maintenance", "x/main"):
        push_from_elsewhere(box, origin, branch)
    before = box.git(clone, "branch", "-r")
    create(box, clone, "a")
    assert box.git(clone, "branch", "-r") == before


def test_an_id_may_be_the_name_of_the_main_checkout(box, repo):
    tree, _ = create(box, repo, "fix/repo")
    assert box.ctl(repo, "remove", "repo").status == 0
    assert not tree.exists()


@pytest.mark.parametrize("words", [["-x"], ["-hotfix"], ["--branch", "-hotfix"]])
def test_a_name_that_looks_like_an_option_is_a_bad_name(box, repo, words):
    assert box.ctl(repo, "create", *words).code == "INVALID_NAME"


def test_what_the_hook_says_is_shown(box, repo):
    script(repo / ".git/hooks/post-checkout", "echo installing things")
    assert "installing things\n" in create(box, repo, "a")[1]


def test_a_branch_is_not_mistaken_for_a_tag_of_its_name(box, repo):
    box.git(repo, "tag", "t")
    newer = box.commit(repo)
    tree, _ = create(box, repo, "t")
    assert oracle.worktrees(box, repo)[1] == (str(tree), newer, "t")


class AsksForAPassword(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="git"')
        self.end_headers()

    def log_message(self, *args):
        pass


def test_a_remote_that_wants_a_password_gets_no_prompt(box):
    clone, _origin = box.clone()
    server = http.server.HTTPServer(("127.0.0.1", 0), AsksForAPassword)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    box.defer(server.server_close)
    box.defer(server.shutdown)
    box.git(clone, "remote", "set-url", "origin", f"http://127.0.0.1:{server.server_port}/r")
    askpass = script(box.root / "askpass", f"touch {box.root}/asked")
    box.git(clone, "config", "core.askPass", askpass)
    tree, said = create(box, clone, "a", env={"GIT_ASKPASS": askpass, "SSH_ASKPASS": askpass})
    assert "could not fetch from origin" in said
    assert head(box, tree) == head(box, clone, "origin/main")
    assert not (box.root / "asked").exists()


def test_a_fetch_that_hangs_is_given_up(box):
    clone, _origin = box.clone()
    box.git(
        clone, "config", "remote.origin.uploadpack", script(box.root / "hang", box.gate().shell)
    )
    tree, said = create(box, clone, "a", env={"WORKTREED_FETCH_TIMEOUT": "0.2"})
    assert "no answer in 0.2 s" in said
    assert head(box, tree) == head(box, clone, "origin/main")


def test_a_repository_without_a_commit_is_explained(box):
    box.git(box.root, "init", "-q", "empty")
    ran = box.ctl(box.root / "empty", "create", "a")
    assert ran.code == "BASE_NOT_FOUND"
    assert "make a first commit" in ran.stderr


def test_from_inside_a_worktree_it_makes_a_sibling(box, repo):
    first, _ = create(box, repo, "a")
    (first / "deep").mkdir()
    assert create(box, first / "deep", "b")[0] == first.parent / "b"
    box.git(repo, "add", "-A")
    assert box.git(repo, "status", "--porcelain") == ""


def test_the_root_can_be_set_but_not_inside_a_worktree(box, repo):
    box.git(repo, "config", "worktreed.root", "../{repo}.worktrees")
    exclude = (repo / ".git/info/exclude").read_text()
    tree, _ = create(box, repo, "a")
    assert tree == box.root / "repo.worktrees/a"
    assert (repo / ".git/info/exclude").read_text() == exclude
    box.git(repo, "config", "worktreed.root", tree / "inner")
    assert f"inside the worktree {tree}" in box.ctl(repo, "create", "b").stderr


def test_a_root_shared_with_the_users_files_does_not_hide_them(box, repo):
    box.commit(repo, "work [1]/notes")
    box.git(repo, "config", "worktreed.root", "work [1]")
    create(box, repo, "a")
    write(repo / "work [1]/new")
    assert box.git(repo, "status", "--porcelain", "-z") == "?? work [1]/new\0"


@pytest.mark.needs_posix_disk
def test_a_tracked_link_cannot_send_worktrees_elsewhere(box, repo):
    (box.root / "outside").mkdir()
    (repo / ".claude").symlink_to("../outside")
    box.git(repo, "add", ".claude")
    assert "tracked link" in box.ctl(repo, "create", "a").stderr
    assert not list((box.root / "outside").iterdir())


def test_every_command_works_in_a_bare_layout(box, repo):
    project = box.root / "p"
    box.git(box.root, "clone", "-q", "--bare", repo, project / ".bare")
    write(project / ".git", "gitdir: ./.bare\n")
    box.git(project, "worktree", "add", "-q", "main")
    tree, _ = create(box, project, "fix/a")
    assert tree == project / ROOT / "a"
    box.commit(tree)
    box.git(project / "main", "merge", "-q", "fix/a")
    cleaned = box.ctl(project, "cleanup", "--all", "--json").json
    assert [each["id"] for each in cleaned["removed"]] == ["a"]
    assert box.ctl(project / "main", "undo").status == 0
    assert box.git(tree, "status", "--porcelain", "--branch") == "## fix/a"
    assert box.ctl(project, "remove", "a").status == 0
    assert (project / "main/f").exists()


def test_submodules_are_filled_or_named(box, repo):
    box.submodule(repo)
    assert (create(box, repo, "a")[0] / "sub/f").exists()
    tree, said = create(box, repo, "b", "--no-fetch")
    assert not (tree / "sub/f").exists()
    assert "submodules are not initialised: sub" in said


def test_a_sparse_worktree_is_reported(box, repo):
    box.commit(repo, "a/f")
    box.commit(repo, "b/f")
    box.git(repo, "sparse-checkout", "set", "a")
    tree, said = create(box, repo, "t")
    assert ((tree / "a").exists(), (tree / "b").exists()) == (True, False)
    assert "sparse" in said


def test_the_hook_runs_as_under_git_and_its_failure_is_a_warning(box, repo):
    calls = box.root / "calls"
    script(repo / ".git/hooks/post-checkout", f'echo "$* $(basename "$PWD")" >> {calls}; exit 3')
    box.git(repo, "worktree", "add", "-q", "-b", "by-git", "../a", check=False)
    tree, said = create(box, repo, "a")
    by_git, ours = calls.read_text().splitlines()
    assert ours == by_git
    assert "post-checkout hook failed" in said
    assert (tree / "f").exists()


@pytest.mark.parametrize("existing", [False, True])
def test_a_failed_checkout_leaves_nothing_behind(box, repo, existing):
    box.commit(repo, ".gitattributes", "f filter=broken\n")
    box.git(repo, "config", "filter.broken.smudge", "false")
    box.git(repo, "config", "filter.broken.required", "true")
    if existing:
        box.git(repo, "branch", "t")
    refs = box.git(repo, "for-each-ref")
    ran = box.ctl(repo, "create", "t")
    assert (ran.status, ran.code, ran.stdout) == (1, "GIT_ADD_FAILED", "")
    assert box.git(repo, "for-each-ref") == refs
    assert not (repo / ".claude").exists()
    assert not (repo / ".git/worktrees").exists()


def test_a_held_config_lock_does_not_stop_it(box):
    clone, _origin = box.clone()
    write(clone / ".git/config.lock", "")
    create(box, clone, "a", "--base", "origin/main")
    assert (clone / ".git/config.lock").exists()


def test_a_port_lease_outlasts_the_daemon_and_ends_with_the_worktree(box, repo):
    def natural(id):
        return int(box.run("cksum", stdin=f"{repo}/{ROOT}/{id}").stdout.split()[0]) % 100

    seen = {}
    for id in (f"w{n}" for n in range(200)):
        if (first := seen.setdefault(natural(id), id)) != id:
            break
    offsets = [box.ctl(repo, "create", name, "--json").json["portOffset"] for name in (first, id)]
    assert offsets[0] != offsets[1]
    box.ctl(repo, "daemon", "stop")
    listed = {e["id"]: e["portOffset"] for e in box.ctl(repo, "list", "--json").json["worktrees"]}
    assert [listed[first], listed[id]] == offsets
    assert len(set(listed.values())) == 3
    box.ctl(repo, "remove", first, id)
    assert box.ctl(repo, "create", id, "--json").json["portOffset"] == offsets[0]
