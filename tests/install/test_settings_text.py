"""Settings files are edited in place: their comments and layout stay."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.memory import WITH_CAP
from tests.support.sandbox import write
from worktreed.install import settings_file
from worktreed.install.hook_entries import with_our_hooks, without_our_hooks

COMMENTED = """\
// My settings, "quoted" and naïve.
{
\t"url": "http://example.com/*not a comment*/", /* why */
\t"sizes": [1e+5,   1.50],
\t"hooks": {
\t\t// Before each tool.
\t\t"BeforeTool": [
\t\t\t{"hooks": [{"command": "mine"}]} // The last entry.
\t\t]
\t}
}
"""


def is_subsequence(old, new):
    remaining = iter(new)
    return all(each in remaining for each in old)


@pytest.fixture
def file(box):
    return box.home / ".gemini/settings.json"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_install_only_adds_text_and_uninstall_only_takes_that_away(box, file, newline):
    saved = COMMENTED.replace("\n", newline).encode()
    write(file, saved.decode())
    assert box.ctl(box.home, "install", "gemini").status == 0
    installed = file.read_bytes()
    assert is_subsequence(saved, installed)
    added = '}]}, // The last entry.\n\t\t\t{\n\t\t\t\t"matcher": "run_shell_command",\n'
    assert added.replace("\n", newline).encode() in installed
    assert set(re.findall(rb"\r*\n", installed)) == {newline.encode()}

    # After this change the remembered original is out of date, and must not be put back.
    file.write_bytes(installed.replace(b"why", b"because"))
    assert box.ctl(box.home, "uninstall", "gemini").status == 0
    assert file.read_bytes() == saved.replace(b"why", b"because")


def test_a_comment_inside_one_of_our_hooks_outlives_it(box, file):
    box.ctl(box.home, "install", "gemini")
    write(file, file.read_text().replace('"timeout"', '// Slow disk.\n"timeout"', 1))
    box.ctl(box.home, "uninstall", "gemini")
    assert file.read_text() == "{\n  // Slow disk.\n}\n"


def test_a_file_of_only_comments_gets_its_first_settings(box, file):
    write(file, "// Nothing yet.")
    assert box.ctl(box.home, "install", "gemini").status == 0
    comment, rest = file.read_text().split("\n", 1)
    assert (comment, list(json.loads(rest))) == ("// Nothing yet.", ["hooks"])


def test_an_error_after_a_comment_is_reported_at_its_own_line(box, file):
    write(file, '/* é\n*/ {\n"a": 1\n"b": 2}')
    assert "line 4 column 1" in box.ctl(box.home, "install", "gemini").stderr


@pytest.mark.parametrize("filler", ["[", "0,", '"', "/*"])
def test_broken_settings_with_comments_at_and_past_their_limit(box, file, filler):
    for size, said in ((256 << 10, "does not parse"), ((256 << 10) + 1, "256 KiB")):
        write(file, ("//\n[" + filler * size)[:size])
        ran = box.run(*WITH_CAP, "worktreectl", "install", "gemini", check=False)
        assert (ran.code, said in ran.stderr) == ("CONFIG_INVALID", True)


OURS = {"command": "/old/worktreectl hook codex"}
TEXTS = st.text('/*"\\\né+e ,', max_size=4) | st.text(max_size=2)
VALUES = st.recursive(
    st.none() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=4,
)
HANDLERS = st.just(OURS) | st.fixed_dictionaries({"command": TEXTS})
GROUPS = st.fixed_dictionaries(
    {"hooks": st.lists(HANDLERS, max_size=3)}, optional={"matcher": st.just("Bash")}
)
HOOKS = st.dictionaries(
    st.sampled_from(["PreToolUse", "SessionEnd", "Stop"]), st.lists(GROUPS | VALUES, max_size=3)
)
GAPS = st.sampled_from(["", "", " ", "\n  ", "\r\n\t", '// <{}> ",]\n', "/* <{}> // */"])


@given(st.fixed_dictionaries({}, optional={"hooks": HOOKS, "other": VALUES}), st.data())
def test_any_layout_gets_the_right_values_and_keeps_every_comment(settings, data):
    tokens = re.findall(r'"(?:\\.|[^"\\])*"|[][{}:,]|[^][{}:,\s]+', json.dumps(settings))
    text = "".join(data.draw(GAPS).format(n) + token for n, token in enumerate([*tokens, ""]))
    comments = re.compile(r'// <\d+> ",]|/\* <\d+> // \*/')
    parsed = settings_file.parse("file", text)
    assert parsed == settings
    for wanted in (
        with_our_hooks("file", "codex", parsed, "/new/worktreectl"),
        without_our_hooks("codex", parsed),
    ):
        changed = settings_file.render("file", wanted, text)
        assert comments.findall(changed) == comments.findall(text)
        assert json.loads(comments.sub("", changed)) == wanted
