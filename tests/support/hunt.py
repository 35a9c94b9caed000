"""`HUNT=7 make test` gives the property tests another seed, and a longer run."""

import os

HUNT = int(os.environ.get("HUNT", 0))


def longer(examples):
    return examples * 8 if HUNT else examples
