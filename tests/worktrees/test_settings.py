"""The table of settings is the only place that names one, and the docs are made from it."""

import re
from pathlib import Path

import pytest

import worktreed
from tests.support.pages import generated_part
from tests.support.sessions import Session
from worktreed.base.errors import Failure
from worktreed.git.config import Config
from worktreed.worktrees import settings


def config(setting, *values):
    return Config({setting.key.lower(): values}, frozenset(), {})


def test_the_table_of_settings_has_not_drifted():
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for each in settings.ALL:
        rows.append(f"| `{each.key}` | {each.default and f'`{each.default}`'} | {each.meaning} |")
    current = "\n".join(rows) + "\n"
    assert generated_part("configuration.md", current) == current, "run `make docs`"


def test_no_other_module_reads_a_setting_by_its_key():
    reads_a_key = re.compile(r'(get|get_all|is_true)\("worktreed\.')
    sources = Path(worktreed.__file__).parent.rglob("*.py")
    assert [source.name for source in sources if reads_a_key.search(source.read_text())] == []


@pytest.mark.parametrize(
    ("setting", "values", "expected"),
    [
        (settings.ROOT, ["  "], ".claude/worktrees"),
        (settings.BASE, [], None),
        (settings.TRASH_RETENTION_S, [""], 7 * 86400),
        (settings.TRASH_RETENTION_S, ["9", "0.5"], 43200),
        (settings.SNAPSHOTS, [], True),
        (settings.SNAPSHOTS, [""], False),
        (settings.SNAPSHOT_FILE_SIZE, ["1.5 KiB"], 1536),
        (settings.GUARD, [" No "], "off"),
        (settings.GUARD, ["on"], "deny"),
        (settings.PROMPTS, ["Yes"], True),
        (settings.PROMPTS, ["00"], False),
        (settings.SETUP, ["2"], True),
        (settings.NOTIFY, ["true"], "desktop"),
        (settings.NOTIFY, ["desktop", "off"], None),
        (settings.NOTIFY, ["true && say hi"], "true && say hi"),
    ],
)
def test_a_setting_is_read_as_users_type_it(setting, values, expected):
    assert setting.read(config(setting, *values)) == expected


def test_an_invalid_value_is_quoted_with_its_key():
    with pytest.raises(Failure, match="trashDays is set to 'nan', but must be a number of days"):
        settings.TRASH_RETENTION_S.read(config(settings.TRASH_RETENTION_S, "nan"))


def test_a_typing_error_leaves_work_protected(box, repo):
    box.git(repo, "config", "worktreed.guard", "wran")
    box.git(repo, "config", "worktreed.snapshots", "flase")
    Session(box, repo).write(repo / "mine", "precious\n")
    assert Session(box, repo).asks("git clean -fd") == "deny"
    assert "mine" in box.ctl(repo, "rescue", "list", "--json").stdout


def test_a_typing_error_does_not_turn_setup_on(box, repo):
    box.git(repo, "config", "worktreed.setup", "flase")
    ran = box.ctl(repo, "create", "new")
    assert ran.status == 2
    assert "worktreed.setup is set to 'flase', but must be true or false" in ran.stderr
    assert box.ctl(repo, "create", "new", "--no-setup").status == 0


def test_doctor_names_invalid_values_and_unknown_keys(box, repo):
    def findings():
        checks = box.ctl(repo, "doctor", "--json").json["checks"]
        return {each["detail"]: each["fix"] for each in checks if each["name"] == "settings"}

    box.git(repo, "config", "worktreed.trashDays", "3")
    assert findings() == {}
    box.git(repo, "config", "worktreed.guard", "wran")
    box.git(repo, "config", "--global", "worktreed.promts", "false")
    invalid, unknown = findings().items()
    assert invalid[0] == (
        "worktreed.guard is set to 'wran', but must be deny, warn or off; for now, the guard denies"
    )
    assert unknown[0] == "worktreed.promts is not a setting, so it has no effect"
    assert unknown[1].startswith("did you mean `worktreed.prompts`?")
