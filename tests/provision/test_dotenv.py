"""What direnv exports of a `.env`. Real loaders, run without direnv, are the oracle."""

import json
import random
import sys

import pytest

from tests.provision.projects import LOADERS, add, create_and_set_up, needs, values_loaded
from tests.support.hunt import HUNT
from tests.support.sandbox import write

pytestmark = needs("direnv")

EXPORTED = {
    "PLAIN": "postgres://u:p@localhost:5432/db?ssl=true",
    "EMPTY": "",
    "SPACES": "two words  # a comment",
    "SINGLE": "'pa$word #1'",
    "DOUBLE": '"it\'s #2" # a comment',
    "NEWLINE": '"a\\nb"',
    "JSON": '{"a": 1}',
    "WINDOWS": "C:\\dir\\file",
    "ACCENTS": "crème brûlée 日本",
    "PEM": '"-----BEGIN-----\n\nINSIDE=\n-----END-----"',
    "SHELL_TEXT": "'$(touch pwned); `touch pwned`'",
    "HOSTNAME": "db",
}
LEFT_OUT = {
    "DOLLAR": "pa$word",
    "HASH": "a#b",
    "REFERENCE": "${PLAIN}/x",
    "QUOTED_REFERENCE": "'${PLAIN}'",
    "HASHED": '"$2b$10$abc"',
    "ESCAPE": '"a\\tb"',
    "BACKTICKS": "`touch pwned`",
    "COMMENT_ONLY": " # nothing",
    "SEALED": '"encrypted:BDqD"',
    "UID": "1000",
    "dotted.name": "1",
}
DOTENV = "".join(f"{key}={text}\n" for key, text in (EXPORTED | LEFT_OUT).items())


@pytest.fixture
def repo(box, repo):
    add(box, repo, {"go.mod": "module app\n", ".gitignore": ".env\n.env.*\n"})
    return repo


def exported(box, tree, **options):
    """The variables that direnv adds, apart from its own, bash's and ours."""
    code = "import json, os; print(json.dumps(dict(os.environ)))"
    ran = box.run("direnv", "exec", tree, sys.executable, "-c", code, **options)
    usual = {*box.env, "PWD", "OLDPWD", "SHLVL", "_"}
    return {
        name: value
        for name, value in json.loads(ran.stdout).items()
        if name not in usual and not name.startswith(("DIRENV_", "WORKTREE_", "COMPOSE_"))
    }


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("ending", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_a_value_is_exported_only_if_loaders_agree_on_it(box, repo, loader, ending):
    text = "# A comment's = sign\nDOLLAR=first\nexport  PLAIN = first\n" + DOTENV
    write(repo / ".env", text.replace("\n", ending))
    tree, result = create_and_set_up(box, repo, "--no-install")
    keys = [*EXPORTED, *LEFT_OUT, "INSIDE"]
    in_main = values_loaded(box, loader, repo, keys)
    assert exported(box, tree) == {key: in_main[key] for key in EXPORTED}
    assert values_loaded(box, loader, tree, keys, through="run") == in_main
    (warning,) = result["warnings"]
    words = warning.replace(",", " ").split()
    assert {key for key in keys if key in words} == set(LEFT_OUT)
    assert not list(box.root.rglob("pwned"))


@pytest.mark.parametrize("loader", LOADERS)
def test_a_test_suite_gets_the_test_database(box, repo, loader):
    write(repo / ".env", "DB=development\nSECRET=s3\nNODE_ENV=development\n")
    write(repo / ".env.test", "DB=test\n")
    for unused in ("example", "test.sample", "template", "bak"):
        write(repo / f".env.{unused}", "SECRET=change-me\n")
    tree, result = create_and_set_up(box, repo, "--no-install")
    assert [each["path"] for each in result["assets"]] == [".env", ".env.test"]
    assert "DB (also in .env.test); NODE_ENV (" in result["warnings"][0]
    assert exported(box, tree) == {"SECRET": "s3"}
    assert values_loaded(box, loader, tree, ["DB"], through="run") == {"DB": "test"}


@pytest.mark.parametrize(
    "text", ["\ufeffDB=test\r\n", "A=1\rDB=test\r", 'A="open\nexport DB = test', "DB: test\n"]
)
def test_edits_after_setup_count_however_they_are_saved(box, repo, text):
    write(repo / ".env", "DB=development\n")
    tree, result = create_and_set_up(box, repo, "--no-install")
    assert (exported(box, tree), result["warnings"]) == ({"DB": "development"}, [])
    write(tree / ".env", '\ufeffNEW=1\nOPEN="never closed\nDB=development\nLAST=1')
    write(tree / ".env.ci", text)
    assert exported(box, tree) == {"NEW": "1", "LAST": "1"}


def test_a_variable_that_the_caller_set_wins_as_it_does_with_a_loader(box, repo):
    write(repo / ".env", "DB=development\n")
    tree, _ = create_and_set_up(box, repo, "--no-install")
    assert exported(box, tree, env={"DB": "ci"}) == {"DB": "ci"}


def test_the_files_of_a_monorepos_other_folders_count(box, repo):
    add(box, repo, {"api/requirements.txt": "", "apps/web/index.js": ""})
    write(repo / ".env", "DB=development\nTITLE=root\nSAME=1\n")
    write(repo / ".env.test", "DB=test\n")
    write(repo / "apps/web/.env", "TITLE=web\nSAME=1\n")
    tree, _ = create_and_set_up(box, repo, "--no-install")
    write(tree / "node_modules/package/.env", "SAME=2\n")
    assert exported(box, tree) == {"SAME": "1"}
    assert (tree / "api/.env").is_symlink()
    assert exported(box, tree / "api") == {"TITLE": "root", "SAME": "1"}


def test_a_virtual_environment_called_dotenv_is_no_file_to_load(box, repo):
    tree, _ = create_and_set_up(box, repo, "--no-install")
    write(tree / ".env/pyvenv.cfg", "home=/usr\n")
    assert exported(box, tree) == {}


@pytest.mark.parametrize("loader", LOADERS)
def test_random_values_are_loaded_as_they_are_without_direnv(box, repo, loader):
    pieces = [*"ab nt#$\\={}é\t", "${K0}", "\\n", "\u00a0", "\u2003", "\x0c", "''", '""', "``"]
    chance = random.Random(HUNT)
    keys = [f"K{number}" for number in range(600)]
    lines = []
    for key in keys:
        quote = chance.choice(["", "'", '"'])
        value = "".join(chance.choices(pieces, k=chance.randrange(5))).rstrip("\\")
        lines.append(f"{key}={quote}{value}{quote}{chance.choice(['', '', ' ', ' # note'])}\n")
    write(repo / ".env", "".join(lines))
    tree, _ = create_and_set_up(box, repo, "--no-install")
    assert len(exported(box, tree)) > 100
    in_main = values_loaded(box, loader, repo, keys)
    assert values_loaded(box, loader, tree, keys, through="direnv") == in_main
