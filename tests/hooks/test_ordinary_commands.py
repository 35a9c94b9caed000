"""The guard's answers to the commands of ordinary_commands.txt."""

import pytest

from tests.hooks.ordinary_commands import read_commands, replay
from tests.support.sample_project import SETTINGS


@pytest.mark.parametrize("setting", SETTINGS)
def test_no_harmless_command_is_denied_and_only_known_misses_pass(box, setting):
    answers = replay(box, setting, read_commands())
    assert {each.is_harmful for each in answers} == {False, True}
    wrong = [f"denied {each.command}\n  {each.message}" for each in answers if each.is_false_denial]
    wrong += [
        f"missed {each.command}" for each in answers if each.is_miss and not each.command.known_miss
    ]
    assert not wrong, "\n".join(wrong)


def test_the_commands_are_distinct_and_at_least_500_are_harmless_everywhere():
    commands = read_commands()
    assert len({each.text for each in commands}) == len(commands)
    assert sum(each.labels == "---" for each in commands) >= 500
