"""The generated parts of the manual. `make docs` rewrites them."""

import os
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def generated_part(name, current):
    """What the page shows."""
    before, begin, rest = (DOCS / name).read_text().partition("<!-- make docs: begin -->\n")
    shown, end, after = rest.partition("<!-- make docs: end -->")
    if os.environ.get("UPDATE_DOCS"):
        (DOCS / name).write_text(before + begin + (shown := current) + end + after)
    return shown
