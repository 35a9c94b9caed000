import pytest

from worktreed.base.errors import Code, Failure
from worktreed.git.config import Config
from worktreed.worktrees.pull_request_names import Project, RequestName, parse_request_name
from worktreed.worktrees.remote_projects import address_of

APP = Project("github.com", "acme/app")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pr:42", RequestName(42)),
        ("PR:#42", RequestName(42)),
        ("mr:7", RequestName(7, True)),
        ("https://github.com/Acme/App/pull/42", RequestName(42, False, APP)),
        ("https://www.github.com/acme/app/pull/42/files?w=1#diff-1", RequestName(42, False, APP)),
        (
            "https://h.test:8443/a/b/c/-/merge_requests/7/diffs",
            RequestName(7, True, Project("h.test", "a/b/c")),
        ),
        ("https://h.test/a/pull/pulls/3", RequestName(3, False, Project("h.test", "a/pull"))),
        ("pr/42", None),
        ("fix/login", None),
        ("42", None),
    ],
)
def test_a_request_is_named_by_number_or_url(text, expected):
    assert parse_request_name(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "pr:",
        "pr:0",
        "pr:-1",
        "pr:4x",
        "pr:42\n",
        "mr:٤",
        "pr:" + "9" * 5000,
        "https://h.test/a/b/issues/1",
    ],
    ids=range(8),
)
def test_a_mistyped_request_is_refused(text):
    with pytest.raises(Failure) as raised:
        parse_request_name(text)
    assert raised.value.code is Code.INVALID_NAME


@pytest.mark.parametrize(
    ("url", "fork_url"),
    [
        ("https://github.com/acme/app", "https://github.com/me/app"),
        ("https://user:secret@github.com/Acme/app.git", "https://github.com/me/app.git"),
        ("git@github.com:acme/app.git", "git@github.com:me/app.git"),
        ("ssh://git@ssh.github.com:443/acme/app.git", "ssh://git@ssh.github.com:443/me/app.git"),
        ("gh:acme/app", "https://github.com/me/app"),
        ("/srv/acme/app.git", None),
        ("../acme/app", None),
        ("file:///srv/acme/app", None),
    ],
)
def test_a_remote_is_recognised_in_each_form_of_url(url, fork_url):
    values = {"remote.origin.url": (url,), "url.https://github.com/.insteadof": ("gh:",)}
    address = address_of(Config(values, frozenset(), {}), "origin")
    assert (address and (address.project, address.url_of("me/app"))) == (
        fork_url and (APP, fork_url)
    )
