"""Random histories of a user's actions and ours, after each step of which no work is lost.

A failure prints its steps. Add them to FOUND, less those that do not matter.
"""

import os
import random

import pytest

from tests.lifecycle.world import BY_DAEMON, FILES, IN_PROCESS, World
from tests.support.hunt import HUNT, longer

BRANCHES = ["a", "b", "c"]
# About as many steps as a short command and a long one take.
STEP_COUNTS = [16, 34, 48, 64]
ROOTS = ["inside", "beside", "outside", "another disk", "another disk"]
LANDING_OPTIONS = ["", "", "--keep", "--squash", "--squash --keep", "--merge", "--push"]
FOUND = {
    "a branch is its own base": [
        ("command", IN_PROCESS, "create a --base origin/a"),
        ("commit", 1, "notes"),
        ("command", IN_PROCESS, "cleanup"),
    ],
    "our ignore line hides a file": [
        ("command", IN_PROCESS, "create c --setup --no-install"),
        ("command", IN_PROCESS, "create a"),
        ("edit", 1, "models/user.py"),
        ("command", IN_PROCESS, "remove a"),
    ],
    "a copy of the repository takes the held files": [
        ("set_root", "another disk"),
        ("command", IN_PROCESS, "create c --setup --no-install"),
        ("commit", -1, ".env"),
        ("command", IN_PROCESS, "remove PATH --force --delete-branch", -1),
        ("command_in_a_copy", "undo"),
    ],
    "gc follows a killed removal": [
        ("command", IN_PROCESS, "create c --setup --no-install"),
        ("stage", -1, "notes"),
        ("command", 12, "remove PATH --force", -1),
        ("collect_garbage",),
    ],
    "git clean follows a killed removal": [
        ("nest_worktree", 1, "c"),
        ("stage", 1, ".env"),
        ("command", 11, "remove PATH --delete-branch", 1),
        ("clean", 1),
    ],
}


def history(seed, length):
    """Each seed favours other actions, so that some of them often meet."""
    dice = random.Random(f"{HUNT} {seed}")

    def one_of(*choices):
        return lambda: dice.choice(choices)

    def drawn(template):
        return template[0], *(draw() for draw in template[1:])

    def how():
        return dice.randint(1, dice.choice(STEP_COUNTS)) if dice.random() < kills else usual_way

    def at():
        """People mostly go on where they were."""
        nonlocal place
        place = place if dice.random() < 0.6 else dice.choice([0, 1, 1, 2, -1, -1])
        return place

    def create():
        name = branch()
        base = dice.choice(["", "", f"--base {branch()}", f"--base origin/{name}"])
        return f"create {name} {base} {dice.choice(['', '--setup --no-install'])}"

    def carry():
        return f"-C PATH create {branch()} --carry {dice.choice(['', '', f'--only {file()}'])}"

    kills, usual_way = dice.choice([0, 0.3, 0.7]), dice.choice([IN_PROCESS, BY_DAEMON])
    place, branch, file = 1, one_of(*BRANCHES), one_of(*FILES)
    any_branch = one_of(*BRANCHES, "main")
    forced = one_of("remove PATH --force", "remove PATH --force --delete-branch")
    unforced = one_of("remove PATH", "remove PATH --delete-branch")
    land = one_of(*(f"land PATH {option}" for option in LANDING_OPTIONS))
    sync = one_of("sync PATH", "sync PATH --merge", "sync PATH --rewrite", "sync --all")
    undo_by_name = ("command", how, one_of("undo NAME"), one_of(0, 0, 0, 1, -1))
    in_copy = one_of("trash empty", "trash empty", "cleanup --all", "undo", "remove a --force")
    weights = {
        ("command", how, create): 8,
        ("command", how, one_of("-C PATH setup --no-install"), at): 1,
        ("command", how, carry, at): 4,
        ("command", how, forced, at): 4,
        ("command", how, unforced, at): 3,
        ("command", how, one_of("cleanup", "cleanup --all")): 3,
        ("command", how, one_of("undo", "undo", *(f"undo {name}" for name in BRANCHES))): 4,
        ("command", how, land, at): 5,
        ("command", how, sync, at): 3,
        undo_by_name: 1,
        ("empty_trash",): 1,
        ("command_in_a_copy", in_copy): 2,
        ("edit", at, file): 4,
        ("stage", at, file): 5,
        ("commit", at, file): 6,
        ("stash", at): 1,
        ("apply_stash", at): 1,
        ("detach", at): 1,
        ("switch", at, any_branch): 1,
        ("branch_from", at, branch): 1,
        ("rename_branch", branch, branch): 1,
        ("delete_branch", branch): 1,
        ("merge", at, any_branch): 2,
        ("squash", branch): 1,
        ("push", any_branch): 1,
        ("delete_on_remote", branch): 1,
        ("clean", at): 2,
        ("collect_garbage",): 4,
        ("set_root", one_of(*ROOTS)): 1,
        ("nest_worktree", at, branch): 2,
        ("move_worktree", at): 1,
        ("move_repository",): 1,
    }
    favoured = [weight * dice.choice([0.1, 1, 1, 4]) for weight in weights.values()]
    # What a command leaves, above all a killed one, has to withstand these.
    hazards = [("collect_garbage",), ("clean", at), ("move_repository",), ("edit", at, file)]
    steps = [("set_root", dice.choice(ROOTS))] if dice.random() < 0.5 else []
    steps.append(("command", IN_PROCESS, create()))
    while len(steps) < length:
        (template,) = dice.choices(list(weights), favoured)
        # A removal or a carry matters most where there is fresh work.
        if {forced, unforced, carry}.intersection(template) and dice.random() < 0.7:
            place = dice.choice([1, 2, -1])
            steps.append((dice.choice(["edit", "stage", "stage", "commit"]), place, file()))
            steps.append((*drawn(template)[:-1], place))
        elif {land, sync}.intersection(template):
            # These need commits on both sides, and matter most beside uncommitted work.
            place = dice.choice([1, -1])
            steps += [("command", IN_PROCESS, create())][: dice.choice([0, 1])]
            steps += [("finish", place), ("finish", 0)][: dice.choice([1, 2, 2])]
            moved = 0 if land in template else place
            steps.append((dice.choice(["edit", "stage"]), moved, file()))
            steps.append((*drawn(template)[:-1], place))
            if dice.random() < 0.5:
                steps += [
                    *map(drawn, dice.choices(hazards, k=dice.randint(0, 1))),
                    drawn(undo_by_name),
                ]
        else:
            steps.append(drawn(template))
        action, *args = steps[-1]
        if action == "command" and dice.random() < (0.9 if args[0] > 0 else 0.4):
            steps += map(drawn, dice.choices(hazards, [4, 3, 1, 2], k=dice.randint(1, 2)))
    return steps


@pytest.mark.parametrize("seed", range(longer(4)))
def test_a_short_history(box, seed):
    (world := World(box)).play(history(seed, 25))
    assert world.work


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(100, 100 + int(os.environ.get("SOAK_HISTORIES", 200))))
def test_a_long_history(box, seed):
    World(box).play(history(seed, 60))


def test_a_history_in_which_a_sync_and_a_landing_are_undone(box):
    steps = [
        ("command", IN_PROCESS, "create a"),
        ("commit", 1, "notes"),
        ("commit", 1, "notes"),
        ("commit", 0, "f"),
        ("stage", 0, "local.cfg"),
        ("edit", 1, ".env"),
        ("command", IN_PROCESS, "sync PATH", 1),
        ("command", BY_DAEMON, "land PATH --squash", 1),
        ("collect_garbage",),
        ("command", IN_PROCESS, "undo NAME", 0),
        ("command", IN_PROCESS, "undo NAME", 1),
    ]
    (world := World(box)).play(steps)
    assert (world.names, len(world.work)) == (["@1", "@2"], 8)
    assert world.work.keys() <= world.in_place()


@pytest.mark.parametrize("steps", FOUND.values(), ids=FOUND)
def test_a_history_that_once_lost_work(box, steps):
    World(box).play(steps)
