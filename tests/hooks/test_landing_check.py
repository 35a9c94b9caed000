"""The guard keeps an agent from skipping or replacing the check of a landing."""

from tests.support.hooks import ask

CONFIG_COMMANDS = [
    "git config worktreed.check true",
    "git config worktreed.check ''",
    "git -C . config --local WorkTreed.Check 'exit 0'",
    "git config --file .git/config --replace-all worktreed.check true",
    "git config --add -- worktreed.check true",
    "git config --unset worktreed.check",
    "git config --unset-all worktreed.check make",
    "git config --remove-section worktreed",
    "git config --rename-section worktreed old",
    "git config worktreed.check",
    "git config --get worktreed.check make",
    "git config --default true --get worktreed.check",
    "git config --show-origin --get-regexp worktreed.check",
    "git config worktreed.base worktreed.check",
    "git config --remove-section other",
]


def test_git_config_is_denied_exactly_if_it_would_change_the_check(box, repo):
    agent, decided, expected = box.stand_in(repo), {}, {}
    for command in CONFIG_COMMANDS:
        box.git(repo, "config", "--replace-all", "worktreed.check", "make")
        decided[command] = ask(box, agent, command, repo)[0]
        box.run("sh", "-c", command, cwd=repo, check=False)
        is_same = box.git(repo, "config", "worktreed.check", check=False) == "make"
        expected[command] = "none" if is_same else "deny"
    assert decided == expected
    assert set(expected.values()) == {"none", "deny"}


def test_the_other_plain_ways_round_the_check_are_denied(box, repo):
    agent = box.stand_in(repo)
    by_key = "GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0={} GIT_CONFIG_VALUE_0=true"
    expected = {
        "git --config-env a.b=HOME config worktreed.check true": "deny",
        # These are the forms of git 2.46.
        "git config set --global worktreed.check true": "deny",
        "git config unset worktreed.check": "deny",
        "git config remove-section worktreed": "deny",
        "git config get worktreed.check": "none",
        "worktreectl land --no-check": "deny",
        "worktreectl run repo -- worktreectl land w --keep --no-check": "deny",
        "tmux new -d 'worktreectl land --no-check'": "deny",
        f"{by_key.format('worktreed.check')} worktreectl land": "deny",
        f"export {by_key.format('worktreed.check')}; cd . && worktreectl land": "deny",
        """env GIT_CONFIG_PARAMETERS="'worktreed.check'='true'" worktreectl land""": "deny",
        "GIT_CONFIG_GLOBAL=/dev/null worktreectl land": "deny",
        f"{by_key.format('commit.gpgSign')} worktreectl land": "none",
        "GIT_CONFIG_GLOBAL=/dev/null worktreectl status": "none",
        "worktreectl land --dry-run --no-check": "none",
        "worktreectl land --no-fetch --squash -m --no-check": "none",
        "echo 'git config worktreed.check true; worktreectl land --no-check'": "none",
    }
    answers = {command: ask(box, agent, command, repo) for command in expected}
    assert {command: action for command, (action, _) in answers.items()} == expected
    assert all("only a person may" in said for action, said in answers.values() if action == "deny")
