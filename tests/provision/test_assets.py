"""Assets arrive, stay out of every commit, and overwrite nothing."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.provision.projects import add, assert_clean, committed_since_main, provision
from tests.support.sandbox import write
from tests.support.users import needs_program, needs_root, without_privileges

MKFS = shutil.which("mkfs.xfs")


def actions(result):
    return {each["path"]: each["action"] for each in result["assets"]}


def set_up(box, tree):
    ran = box.ctl(tree, "setup", "--json", "--no-install")
    assert ran.status == 0, ran
    return ran.json


def test_an_agents_add_all_and_a_merge_cannot_replace_the_real_data(box, repo):
    write(repo / "data/precious", "years of work")
    write(box.root / "repo-assets/.env.local", "secret")
    tree, result = provision(box, repo, "--no-spec")
    assert actions(result) == {".env.local": "copied", "data": "linked"}
    assert_clean(box, repo, tree)

    write(tree / "work")
    box.git(tree, "add", "-A")
    box.git(tree, "commit", "-qm", "work")
    assert committed_since_main(box, tree) == {"work"}
    box.git(repo, "merge", "-q", result["branch"])
    assert box.ctl(repo, "remove", tree).status == box.ctl(repo, "trash", "empty").status == 0
    assert (repo / "data/precious").read_text() == "years of work"


@pytest.mark.parametrize("config", [None, "assets: {symlink: [data]}", "assets: {copy: [data, f]}"])
def test_tracked_files_are_never_replaced(box, repo, config):
    add(box, repo, {"data/schema.sql": "tracked"} | ({".worktree.yml": config} if config else {}))
    write(repo / "data/big/blob", "large")
    write(repo / "data/schema.sql", "edited in main")
    write(repo / "f", "edited in main")
    tree, _ = provision(box, repo, "--allow-dirty")
    assert not (tree / "data").is_symlink()
    assert (tree / "data/big/blob").read_text() == "large"
    assert_clean(box, tree)


def test_each_live_config_counts_from_its_own_folder_in_the_main_checkout(box, repo):
    broken = "not: [valid"
    add(box, repo, {
        ".worktree.yml": "assets: {source: ../shared, copy: [a]}",
        "svc/api/.worktree.yml": "assets: {source: ../../../x, symlink: b}\nroot_symlinks: [.env]",
        "web/.worktree.yml": "assets: {copy: [deep/c, .env]}",
        "templates/.worktree.yml": broken,
        "web/tests/case/.worktree.yml": broken,
    })  # fmt: skip
    for path in ("shared/a", "x/b/file", "repo/.env", "repo-assets/web/deep/c", "repo/web/.env"):
        write(box.root / path, path)
    tree, result = provision(box, repo)
    assert (tree / "a").read_text() == "shared/a"
    assert (tree / "svc/api/b").readlink() == box.root / "x/b"
    assert (tree / "svc/api/.env").readlink() == repo / ".env"
    assert (tree / "web/deep/c").read_text() == "repo-assets/web/deep/c"
    assert (tree / "web/.env").read_text() == "repo/web/.env"
    assert result["warnings"] == []
    assert_clean(box, repo, tree)


def test_a_given_folder_is_mirrored_and_remembered(box, repo):
    add(box, repo, {"api/code": ""})
    write(repo / ".env", "not asked for")
    for path in ("weights/w", "key.pem", "api/local.ini", "api/cache/c", "f", ".git/HEAD"):
        write(box.root / "given" / path, "given")
    tree, result = provision(box, repo, "--no-spec", "../given")
    expected = {
        "weights": "linked",
        "key.pem": "copied",
        "api/local.ini": "copied",
        "api/cache": "linked",
    }
    assert actions(result) == expected
    assert result["warnings"] == ["left out f: it is tracked"]
    assert actions(set_up(box, tree)) == dict.fromkeys(expected, "unchanged")
    assert_clean(box, repo, tree)


def test_inference_takes_local_files_and_shared_folders_only(box, repo):
    rules = ".env*\n*.local.*\n__pycache__\ngenerated.*\nnode_modules\nweights\ninputs/*\n*.log\n"
    add(box, repo, {".gitignore": rules, "app/models/user.py": "", "inputs/.gitkeep": ""})
    for path in (
        ".env.local app/.env app/config.local.json weights/w inputs/big x.log node_modules/p/.env "
        "app/models/__pycache__/user.pyc app/models/generated.py"
    ).split():
        write(repo / path)
    tree, result = provision(box, repo)
    assert actions(result) == {
        ".env.local": "copied",
        "app/.env": "copied",
        "app/config.local.json": "copied",
        "weights": "linked",
        "inputs/big": "linked",
    }
    assert_clean(box, repo, tree)


def test_a_repeat_refreshes_copies_that_nobody_edited(box, repo):
    add(box, repo, {".worktree.yml": "assets: {copy: [.env, a.db, b.db, vendor]}"})
    for name in (".env", "a.db", "b.db", "vendor/lib/x", "vendor/lib/y"):
        write(repo / name, "old")
    tree = box.worktree(repo)
    write(tree / "b.db", "here first")
    assert actions(set_up(box, tree))["b.db"] == "kept"
    for name in (".env", "a.db", "vendor/lib/x", "vendor/lib/y"):
        write(repo / name, "newer")
    for name in ("a.db", "vendor/lib/y"):
        write(tree / name, "edited")
    set_up(box, tree)
    contents = [
        (tree / n).read_text() for n in (".env", "a.db", "b.db", "vendor/lib/x", "vendor/lib/y")
    ]
    assert contents == ["newer", "edited", "here first", "newer", "edited"]


def test_nothing_is_written_through_a_link_that_is_already_there(box, repo):
    outside = write(box.root / "outside/x", "theirs")
    write(repo / ".worktreeinclude", ".env\ndata/\n")
    write(repo / ".worktree.yml", "")
    write(repo / ".env")
    write(repo / "data/x")
    tree = box.worktree(repo)
    (tree / ".env").symlink_to(outside)
    (tree / "data").symlink_to(outside.parent)
    assert actions(set_up(box, tree)) == {".env": "kept"}
    assert outside.read_text() == "theirs"


def test_a_copy_keeps_modes_and_inner_links_and_skips_what_is_no_file(box, repo):
    add(box, repo, {".worktree.yml": "assets: {copy: [.env, vendor]}"})
    write(box.root / "real-env").chmod(0o600)
    (repo / ".env").symlink_to("../real-env")
    write(repo / "vendor/tool").chmod(0o755)
    (repo / "vendor/inner").symlink_to("tool")
    (repo / "vendor/outer").symlink_to("../../real-env")
    (repo / "vendor/above").symlink_to("../..")
    (repo / "vendor/loop").symlink_to(".")
    os.mkfifo(repo / "vendor/pipe")
    tree, result = provision(box, repo)
    assert [(tree / name).lstat().st_mode for name in (".env", "vendor/tool")] == [
        0o100600,
        0o100755,
    ]
    assert (tree / "vendor/inner").readlink() == Path("tool")
    assert (tree / "vendor/outer").samefile(box.root / "real-env")
    assert (tree / "vendor/above").samefile(box.root)
    assert ["vendor/pipe" in warning for warning in result["warnings"]] == [True]


def test_an_unreadable_file_is_a_warning(box, repo):
    write(repo / ".env").chmod(0)
    ran = box.run(*without_privileges("worktreectl", "provision", "x", "--no-daemon"), cwd=repo)
    assert "left out .env" in ran.stderr
    assert list(repo.glob("trees/*/.*partial")) == []


def test_a_folder_that_holds_worktrees_is_given_without_them(box, repo):
    write(repo / ".claude/settings.local.json", "{}")
    add(box, repo, {".gitignore": ".claude/\n", ".worktree.yml": "assets: {copy: [.claude]}"})
    box.ctl(repo, "create", "first")
    tree = Path(box.ctl(repo, "create", "second", "--setup").stdout.strip())
    assert [path.name for path in (tree / ".claude").rglob("*")] == ["settings.local.json"]


def test_what_git_cannot_be_made_to_ignore_is_left_out(box, repo):
    add(box, repo, {".gitignore": "!key\n", ".worktree.yml": "assets: {source: ../x, copy: key}"})
    write(box.root / "x/key")
    tree, result = provision(box, repo)
    assert not (tree / "key").exists()
    assert "left out key" in result["warnings"][0]


@pytest.mark.parametrize(
    "name", ["a b ", "*", "[x]", "#c", "!n", "é\udcff", "two\nlines", ":(top)"]
)
def test_any_name_is_hidden_and_hides_nothing_else(box, repo, name):
    write(box.root / "given" / name)
    tree, _ = provision(box, repo, "../given")
    assert (tree / name).is_file()
    write(tree / "x")
    assert box.git(tree, "status", "--porcelain") == "?? x"


@pytest.mark.parametrize(
    "saved", [".env\nkeys/\nnotes\nf\n", "\ufeff.env\r\n# c\r\nkeys/ \r\nnotes\r\n"]
)
def test_create_copies_what_is_both_included_and_ignored(box, repo, saved):
    add(box, repo, {".gitignore": ".env\nkeys/\nnode_modules/\n*.db\n", ".worktreeinclude": saved})
    for path in (".env", "api/.env", "keys/a/b", "notes", "other.db", "node_modules/p/.env"):
        write(repo / path)
    box.ctl(repo, "create", "first")
    result = box.ctl(repo, "create", "second", "--json").json
    tree = Path(result["path"])
    copied = {str(path.relative_to(tree)) for path in tree.rglob("*") if path.is_file()}
    assert copied - {".git", *box.git(tree, "ls-files").split()} == {".env", "api/.env", "keys/a/b"}
    assert (len(result["included"]), result["setup"]) == (3, None)
    assert box.ctl(tree, "verdict").verdict == "clear"


@pytest.mark.parametrize(
    "saved",
    [".env\n".encode("utf-16"), b"#" * 1_000_001, b".env\rkeys\r"],
    ids=["utf-16", "large", "CR"],
)
def test_an_include_file_that_cannot_be_used_is_refused(box, repo, saved):
    (repo / ".worktreeinclude").write_bytes(saved)
    assert box.ctl(repo, "create", "x").code == "CONFIG_INVALID"
    assert box.git(repo, "branch", "--list", "x") == ""


@needs_root
@needs_program("mkfs.xfs")
@pytest.mark.linux_only
def test_copies_share_their_blocks_where_the_file_system_can(box):
    image, disk = box.root / "image", box.root / "disk"
    disk.mkdir()
    with open(image, "wb") as file:
        file.truncate(320 << 20)
    subprocess.run([MKFS, "-q", "-m", "reflink=1", image], check=True)
    subprocess.run(["mount", "-o", "loop", image, disk], check=True)
    box.defer(subprocess.run, ["umount", "--lazy", disk])
    repo = box.repo("disk/repo")
    write(repo / ".worktreeinclude", "*.db\n")
    (repo / "big.db").write_bytes(content := os.urandom(40 << 20))
    os.sync()
    free = shutil.disk_usage(disk).free
    tree = Path(box.ctl(repo, "create", "x", "--no-daemon").stdout.strip())
    assert (tree / "big.db").read_bytes() == content
    assert free - shutil.disk_usage(disk).free < len(content) / 4


@pytest.mark.parametrize(
    ("rules", "arrives"),
    [("*.log\r\n\r\nx\r\n", "ab"), ("keys/*\n!keys/*.pem\n", "ab"), ("*\n!*/\n!*.pem\n", "a")],
    ids=["blank CRLF line", "contents", "allow-list"],
)
def test_no_ignore_rule_lets_part_of_a_copied_folder_be_committed(box, repo, rules, arrives):
    add(box, repo, {".gitignore": rules, ".worktree.yml": "assets: {source: ../x, copy: keys}"})
    write(box.root / "x/keys/deep/a.key")
    write(box.root / "x/keys/b.pem")
    tree, _ = provision(box, repo)
    assert "".join(sorted(path.stem for path in tree.glob("keys/**/*.*"))) == arrives
    assert_clean(box, tree)


def test_inference_links_neither_a_tools_cache_nor_what_is_left_of_source_code(box, repo):
    add(box, repo, {".gitignore": ".yarn/*\ncache/\n*.so\n", "api/go.mod": "", "tmp/.keep": ""})
    for path in (".yarn/cache/a", "tmp/cache/a", "app/models/x.so", "cache/a", "api/cache/a"):
        write(repo / path)
    assert set(actions(provision(box, repo, "--no-install")[1])) == {"cache", "api/cache"}
