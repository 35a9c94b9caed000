"""A program that was written against a release keeps working."""

import copy
import json
import re
import shutil

import pytest

from tests.compatibility.releases import differences
from tests.compatibility.schemas import breaks
from tests.support.sandbox import days_ago, write
from worktreed.cli.parser import Answered, parse

# Run by the release. It prints a command line for each flag and choice that it accepts.
LIST_COMMAND_LINES = """
import argparse, json
from worktreed.cli.parser import Answered, _build_parser, parse

def values(action):
    return [[each] for each in action.choices or ["1"]] if action.nargs != 0 else [[]]

def lines(parser, words):
    needed = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from lines(subparser, [*words, name])
        elif not action.option_strings:
            yield from ([*words, *needed, *value] for value in values(action))
            needed += values(action)[0]
    yield words
    for action in parser._actions:
        for flag in action.option_strings:
            yield from ([*words, *needed, flag, *value] for value in values(action))

def is_accepted(line):
    try:
        parse(line)
    except Exception as error:
        return isinstance(error, Answered)
    return True

print(json.dumps(list(filter(is_accepted, lines(_build_parser(), [])))))
"""


def test_every_released_command_flag_and_choice_is_accepted(box, release):
    lines = box.run(release.python, "-c", LIST_COMMAND_LINES).json
    assert ["remove", "1", "--delete-branch"] in lines
    assert ["list", "--format", "markdown"] in lines
    assert ["rescue", "restore", "1", "--lost"] in lines
    refused = []
    for line in lines:
        try:
            parse(line)
        except Answered:
            continue
        except Exception as error:
            refused.append((line, str(error)))
    assert refused == []


@pytest.fixture
def released_document(box, release):
    daemon = release.start_daemon(box)
    document = box.connect().call("rpc.discover")
    daemon.terminate()
    daemon.wait()
    return document


def test_every_released_method_takes_and_gives_what_it_did(box, released_document):
    assert list(breaks(released_document, box.serve().call("rpc.discover"))) == []


def test_the_comparison_of_schemas_finds_each_kind_of_break(released_document):
    changed = copy.deepcopy(released_document)
    methods = {each["name"]: each for each in changed["methods"]}
    schemas = changed["components"]["schemas"]
    changed["methods"].remove(methods["overlap"])
    methods["precheck"]["params"].append({"name": "extra", "required": True, "schema": {}})
    methods["remove"]["params"] = [p for p in methods["remove"]["params"] if p["name"] != "stop"]
    next(p for p in methods["cleanup"]["params"] if p["name"] == "all")["schema"]["default"] = True
    del schemas["Restored"]["properties"]["head"]
    schemas["Trashed"]["properties"]["bytes"] = {"anyOf": [{"type": "integer"}, {"type": "null"}]}
    schemas["Stage"]["enum"].remove("STALE")
    assert set(breaks(released_document, changed)) >= {
        "overlap is gone",
        "precheck.extra is now required",
        "remove.stop is gone",
        "cleanup.all has another default",
        "undo result.restored[].head is gone",
        "trash.list result.entries[].bytes has another type",
        "changed.worktrees[].status has lost the value STALE",
    }


# One after the other, in a repository with a merged, a stale and a dirty worktree.
COMMANDS = """
    precheck
    precheck --allow-dirty
    detect-context
    list
    list --stale --format markdown
    overlap
    verdict
    create fix/login --owner me
    create fix/login
    create main
    create -x
    create other --base nowhere
    path login
    ids
    setup login --no-install
    init --dry-run
    remove dirty
    remove nothing
    remove login --owner other
    remove login --owner me --delete-branch
    trash list
    undo
    cleanup --dry-run --all
    cleanup --all
    trash empty
    undo
    rescue list
    recover
    register
    repos
    unregister
    list --no-such-flag
"""
# These differ from run to run, or are prose for people.
VARYING_FIELDS = {
    *("ageSeconds", "timestamp", "selfPid", "removedAt", "lastUsed", "bytes", "trashBytes"),
    *("ancestors", "message", "hint", "warnings", "advice"),
}
VARYING_VALUES = re.compile(r"^(TIMESTAMP|SELF_PID|ANCESTORS_EXCLUDED)=.*", re.MULTILINE)
SIZES_AND_AGES = re.compile(r"[\d.]+ ?(B|[kM]i?B|[sm])\b *")


def steady_lines(text):
    # The width of a column follows the sizes and ages in it.
    steady = SIZES_AND_AGES.sub("", VARYING_VALUES.sub(r"\1", text))
    return re.sub(r"(?<=\S)  +", "  ", steady).splitlines()


@pytest.mark.parametrize("as_json", [True, False], ids=["json", "text"])
def test_commands_exit_and_print_as_they_did(box, release, as_json):
    repo = box.repo("world/repo")
    merged, dirty = (box.worktree(repo, f"world/{name}") for name in ("merged", "dirty"))
    stale = box.worktree(repo, "world/stale", env=days_ago(10))
    box.commit(stale, "f", "old\n", env=days_ago(10))
    box.commit(merged, env=days_ago(2))
    box.git(repo, "merge", "-q", "merged")
    write(dirty / "f", "edited\n")
    box.run("cp", "-a", "world", "pristine")
    lines = [line.split() + ["--json"] * as_json for line in COMMANDS.strip().splitlines()]

    daemon = release.start_daemon(box)
    before = [release.ctl(box, repo, *words, check=False) for words in lines]
    daemon.terminate()
    daemon.wait()
    shutil.rmtree(repo.parent)
    box.run("cp", "-a", "pristine", "world")
    after = [box.run_detached("worktreectl", *words, cwd=repo) for words in lines]

    assert {ran.status for ran in before} == {0, 1, 2}
    for words, old, new in zip(lines, before, after, strict=True):
        assert (new.status, new.code) == (old.status, old.code), words
        if as_json:
            assert list(differences(old.json, json.loads(new.stdout), VARYING_FIELDS)) == [], words
        else:
            # Lines may be added, and the released ones stay in their order.
            printed = iter(steady_lines(new.stdout))
            for line in steady_lines(old.stdout):
                assert line in printed, (words, line, new.stdout)
