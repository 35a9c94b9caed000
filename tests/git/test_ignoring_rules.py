"""Whether git ignores a folder, which need not exist yet."""

import anyio
import pytest

from tests.support.sandbox import write
from worktreed.git.index import ignoring_rules
from worktreed.git.location import Location
from worktreed.git.runner import Git

FOLDERS = ["out", "out/a", "out/a/b", "src"]
RULES = ["/*/", "*/", "out/*/", "out/*", "/*", "out/**", "out/", "/*/\n!/out/", "*\n!*/", "\r\nx\r"]


@pytest.mark.parametrize("rules", RULES)
def test_a_folder_is_ignored_exactly_if_git_says_so_once_it_exists(box, repo, rules):
    write(repo / ".gitignore", f"{rules}\n")
    location = Location(str(repo), f"{repo}/.git", f"{repo}/.git")

    def ignored():
        asked = [f"{folder}/" for folder in FOLDERS]
        found = anyio.run(ignoring_rules, Git(box.environment()), location, asked)
        return {path[:-1] for path in found}

    while_absent = ignored()
    for folder in FOLDERS:
        (repo / folder).mkdir()
    by_git = set(box.run("git", "check-ignore", *FOLDERS, cwd=repo, check=False).stdout.split())
    assert (while_absent, ignored()) == (by_git, by_git)
