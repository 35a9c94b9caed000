"""Braces expand to the words that bash gives."""

import random
import shlex
from itertools import islice

from worktreed.base.braces import expand_braces


def random_word(chance, depth=0):
    def part():
        if depth < 2 and chance.random() < 0.4:
            choices = (random_word(chance, depth + 1) for _ in range(chance.randint(2, 3)))
            return "{" + ",".join(choices) + "}"
        return chance.choice(["a", "b/", "{x}", "\\,", "\\{", "{1..3}", "{10..08}", "{c..a}"])

    return "".join(part() for _ in range(chance.randint(0, 2)))


def test_the_words_and_their_order_are_those_of_bash(box):
    chance = random.Random(1)
    words = [f"w{random_word(chance)}" for _ in range(200)]
    printed = box.run("bash", "-c", "".join(f"echo {word}\n" for word in words)).stdout
    ours = [" ".join(shlex.split(" ".join(expand_braces(word)))) for word in words]
    assert ours == printed.splitlines()
    assert max(line.count(" ") for line in ours) > 20


def test_the_first_words_of_a_huge_expansion_come_at_once():
    assert list(islice(expand_braces("{1..999999999}" + "{a,b}" * 90), 1)) == ["1" + "a" * 90]
    assert list(expand_braces(long := "{a,b}" * 101)) == [long]
