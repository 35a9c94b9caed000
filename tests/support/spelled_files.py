"""The files with which the tests of letter case and Unicode form begin."""

from tests.support.sandbox import write


def commit_files_to_respell(box, repo):
    for name in ("a/a", "a/b/a", "a/b/b", "b/a", "b/\u00e9", "c/c/c"):
        write(repo / name, "tracked\n")
    box.git(repo, "add", ".")
    box.git(repo, "commit", "-qm", "files")
