"""The functions that delete or overwrite check their ground, and lint refuses any other."""

import shutil
from pathlib import Path

import pytest

from tests.support.sandbox import write
from tools.check_deletions import PACKAGES, PAGE, complaints, deletions_in
from worktreed.base import atomic_write, deleting

PROJECT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "path", ["f", ".git/config", "worktreed/notes", ".claude-notes", ".git/worktreed/../HEAD"]
)
def test_a_users_file_is_never_taken_for_ours(repo, path):
    (repo / ".git/worktreed").mkdir()
    file = write(repo / path, "mine\n")
    for act in (
        lambda: atomic_write.write_own_file(str(file), b""),
        lambda: deleting.delete_own_file(str(file)),
        lambda: deleting.delete_own_folder(str(file.parent)),
    ):
        with pytest.raises(deleting.NotOursError):
            act()
    assert file.read_text() == "mine\n"


@pytest.mark.parametrize("old", [b"what we read\n", None])
@pytest.mark.parametrize("new", [b"ours\n", None])
def test_a_file_that_has_changed_is_left(box, old, new):
    file = write(box.root / "folder/file", "mine\n")
    with pytest.raises(atomic_write.ChangedMeanwhile):
        atomic_write.replace_if_unchanged(str(file), old, new)
    assert [each.read_text() for each in file.parent.iterdir()] == ["mine\n"]


def test_a_move_replaces_nothing(box):
    source, destination = write(box.root / "a"), write(box.root / "b", "mine\n")
    with pytest.raises(FileExistsError):
        deleting.move_without_replacing(str(source), str(destination))
    assert destination.read_text() == "mine\n"


DELETING = """
os.unlink(path)
from os import remove as drop; drop(path)
await finish_in_thread(shutil.rmtree, path)
Path(path).write_text("")
staged.replace(path)
open(path, "wb")
Path(path).open(mode="r+")
os.open(path, os.O_WRONLY | os.O_TRUNC)
from worktreed.lifecycle.directory_trees import delete_tree; delete_tree(path)
await change.git.run(here, "branch", "-D", name)
await git.run_despite_locks(here, *words)
partial(repo.git.run, here, "config", "--unset", key)
await git.read(here, "stash", "list"); await git.read(here, "update-ref", "-d", name)
database.execute(f"DELETE FROM {table}")
vault.run("UPDATE versions SET told = 1, blob = ?")
"""
HARMLESS = """
text.replace("a", "b"); names.remove(name); dataclasses.replace(terms, force=True)
open(path, "rb"); open(path, "xb"); open(os.devnull, "wb")
await git.run(here, "hash-object", "-w"); await git.read(here, "clean", "--dry-run")
vault.run("UPDATE versions SET told = ? WHERE path = ?")
"""


@pytest.mark.parametrize("line", [*DELETING.strip().splitlines(), *HARMLESS.strip().splitlines()])
def test_lint_tells_a_deletion_from_what_looks_like_one(line):
    source = f"class Owner:\n  async def act():\n    async def inner():\n      {line}\n"
    found = {function for function, _, _ in deletions_in(source)}
    assert found == ({"Owner.act"} if line in DELETING else set())


def test_lint_holds_the_code_and_the_page_to_each_other(box):
    for package in PACKAGES:
        shutil.copytree(PROJECT / package, box.root / package)
    write(box.root / PAGE, (PROJECT / PAGE).read_text() + "`base/text.py:plural`")
    write(box.root / "worktreed/new.py", "import os\ndef tidy(path):\n    os.remove(path)\n")
    unlisted, stale = complaints(box.root)
    assert unlisted.startswith("worktreed/new.py:3: tidy uses os.remove")
    assert "base/text.py:plural" in stale
