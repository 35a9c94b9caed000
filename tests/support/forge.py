"""A forge for the real `gh` and `glab`: a bare repository, and a mock of the GraphQL API.

The programs are kept off the sandbox's PATH, so only a test that asks for them can find them.
"""

import http.server
import json
import re
import socketserver
import threading
import time
from dataclasses import dataclass

import pytest

from tests.support.processes import DEADLINE_S
from tests.support.sandbox import BIN, write

PROGRAMS = BIN.parent / "forges/bin"
TOKEN = "dummy-token-of-the-test"


@dataclass
class Request:
    number: int
    branch: str
    head: str
    base: str = "main"
    project: str = "acme/app"
    state: str = "open"
    draft: bool = False
    checks: str | None = None
    review: str | None = None
    maintainers_can_push: bool = False
    merge_commit: str | None = None
    ended_at: float | None = None
    url: str | None = None


class Forge:
    """The project acme/app, with a clone of it. Alone, it is a remote that only git can ask."""

    host, refs = "forge.localhost", "refs/pull"

    def __init__(self, box):
        self.box, self.requests = box, []
        self.clone, self.origin = box.clone()
        self.author = box.root / "clone-seed"
        self.url = f"https://{self.host}/acme/app.git"
        box.git(self.clone, "config", "--global", f"url.{self.origin}.insteadOf", self.url)
        box.git(self.clone, "remote", "set-url", "origin", self.url)

    def open(self, number, branch, files=None, *, fork=None, base="main", **fields):
        """Someone else opens a request, from the project itself unless `fork` is given."""
        box = self.box
        box.git(self.author, "fetch", "-q", self.origin, base)
        box.git(self.author, "checkout", "-q", "--detach", "FETCH_HEAD")
        for name, content in (files or {f"file{number}": "new\n"}).items():
            write(self.author / name, content).chmod(0o755)
        box.git(self.author, "add", "-f", ".")
        box.git(self.author, "commit", "-qm", f"request {number}")
        request = Request(number, branch, "", base, fork or "acme/app", **fields)
        self.requests.append(request)
        self.push(request, self.author)
        return request

    def open_from(self, number, tree, **fields):
        """The user pushes a worktree's branch, and opens a request for it."""
        request = Request(number, self.box.git(tree, "branch", "--show-current"), "", **fields)
        self.box.git(tree, "push", "-qf", "-u", "origin", "HEAD")
        self.requests.append(request)
        self.push(request, tree)
        return request

    def push(self, request, tree):
        request.head = self.box.git(tree, "rev-parse", "HEAD")
        refs = [f"{self.refs}/{request.number}/head"]
        refs += [f"refs/heads/{request.branch}"] if request.project == "acme/app" else []
        self.box.git(tree, "push", "-qf", self.origin, *(f"HEAD:{ref}" for ref in refs))

    def force_push(self, request):
        self.box.git(self.author, "checkout", "-q", "--detach", request.head)
        self.box.git(self.author, "commit", "-q", "--amend", "-m", f"rewrite {request.head}")
        self.push(request, self.author)

    def merge_with_changes(self, request):
        """Land the request with other content, so that git alone cannot see that it was merged."""
        box = self.box
        box.git(self.author, "fetch", "-q", self.origin, request.base)
        box.git(self.author, "checkout", "-q", "--detach", "FETCH_HEAD")
        (name, *_) = box.git(
            self.origin, "diff", "--name-only", f"{request.base}...{request.head}"
        ).split()
        request.merge_commit = box.commit(self.author, name, f"as resolved for {request.number}\n")
        request.state, request.ended_at = "merged", time.time()
        box.git(self.author, "push", "-q", self.origin, f"HEAD:refs/heads/{request.base}")
        box.git(self.origin, "update-ref", "-d", f"refs/heads/{request.branch}")


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        token = self.headers.get("Private-Token") or self.headers.get("Authorization", "")
        status, reply = self.server.forge.answer(token.removeprefix("token "), json.loads(body))
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    def log_message(self, *_args):
        pass


class _ServedForge(Forge):
    def __init__(self, box):
        if not (PROGRAMS / self.program).exists():
            pytest.skip(f"{self.program} is not installed; run `make test-tools`")
        super().__init__(box)
        # These are the tokens of the API calls so far.
        self.calls = []
        self.was_called, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()
        self.fixed_reply = None
        self.path_without_program = box.env["PATH"]
        box.env["PATH"] = f"{PROGRAMS}:{box.env['PATH']}"
        # A loaded machine must not look like a forge that is silent.
        box.env["WORKTREED_FORGE_TIMEOUT"] = str(DEADLINE_S)
        box.env[self.token_variable] = TOKEN
        self.server = self.listen()
        self.server.forge, self.server.daemon_threads = self, True
        # A program that timed out has closed its connection.
        self.server.handle_error = lambda *_: None
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        box.defer(self.stop)

    def stop(self):
        self.may_answer.set()
        self.server.shutdown()
        self.server.server_close()

    def answer(self, token, body):
        self.calls.append(token)
        self.was_called.set()
        self.may_answer.wait()
        if self.fixed_reply:
            return self.fixed_reply
        if token != TOKEN:
            return 401, {"message": "Bad credentials"}
        return 200, self.reply(body["query"], body["variables"])

    def newest_first(self, is_wanted):
        return sorted(filter(is_wanted, self.requests), key=lambda each: -each.number)

    @staticmethod
    def page(requests, limit, node):
        return {
            "pageInfo": {"hasNextPage": len(requests) > limit},
            "nodes": [node(each) for each in requests[:limit]],
        }

    @staticmethod
    def only_asked(value, query):
        """A real server gives no field that the query does not name."""
        if isinstance(value, list):
            return [_ServedForge.only_asked(each, query) for each in value]
        if not isinstance(value, dict):
            return value
        asked = set(re.findall(r"\w+", query))
        return {k: _ServedForge.only_asked(v, query) for k, v in value.items() if k in asked}


def _timestamp(seconds):
    return seconds and time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


class GitHub(_ServedForge):
    # gh uses plain HTTP for this host alone.
    host, program, token_variable = "github.localhost", "gh", "GH_TOKEN"

    def listen(self):
        socket = self.box.root / "github.socket"
        write(self.box.home / "config/gh/config.yml", f'version: "1"\nhttp_unix_socket: {socket}\n')
        self.box.env |= {
            "GH_HOST": self.host,
            "GH_TELEMETRY": "false",
            "GH_NO_UPDATE_NOTIFIER": "1",
        }
        return socketserver.ThreadingUnixStreamServer(str(socket), _Handler)

    def reply(self, query, variables):
        if (variables["owner"], variables["name"]) != ("acme", "app"):
            error = {"type": "NOT_FOUND", "path": ["project"], "message": "Could not resolve it"}
            return {"data": {"project": None}, "errors": [error]}
        project, errors = {}, []
        for alias, number in re.findall(r"(\w+): pullRequest\(number: (\d+)\)", query):
            found = [each for each in self.requests if each.number == int(number)]
            project[alias] = self.node(found[0]) if found else None
            if not found:
                errors.append({"type": "NOT_FOUND", "path": ["project", alias], "message": "None"})
        lists = re.findall(r"(\w+): pullRequests\(headRefName: \$(\w+), first: (\d+)", query)
        for alias, variable, limit in lists:
            found = self.newest_first(lambda each, name=variables[variable]: each.branch == name)
            project[alias] = self.page(found, int(limit), self.node)
        reply = {"data": {"project": self.only_asked(project, query)}}
        return {**reply, "errors": errors} if errors else reply

    def node(self, request):
        # Every commit has a suite that stays queued, from an app that never runs a check.
        suites = [{"status": "QUEUED", "conclusion": None}]
        if request.checks == "needs_approval":
            suites.append({"status": "COMPLETED", "conclusion": "ACTION_REQUIRED"})
        states = {
            "passed": "SUCCESS",
            "needs_approval": "SUCCESS",
            "failed": "FAILURE",
            "pending": "PENDING",
        }
        rollup = request.checks and {"state": states[request.checks]}
        review = "review_required" if request.review == "required" else request.review
        return {
            "number": request.number,
            "url": request.url or self.page_url(request.number),
            "state": request.state.upper(),
            "isDraft": request.draft,
            "reviewDecision": review and review.upper(),
            "closedAt": _timestamp(request.ended_at),
            "mergeCommit": request.merge_commit and {"oid": request.merge_commit},
            "baseRefName": request.base,
            "headRefName": request.branch,
            "headRefOid": request.head,
            "isCrossRepository": request.project != "acme/app",
            "maintainerCanModify": request.maintainers_can_push,
            "headRepository": {"nameWithOwner": request.project},
            "commits": {
                "nodes": [
                    {"commit": {"statusCheckRollup": rollup, "checkSuites": {"nodes": suites}}}
                ]
            },
        }

    def page_url(self, number):
        return f"https://{self.host}/acme/app/pull/{number}"


class GitLab(_ServedForge):
    host, program, token_variable = "code.localhost", "glab", "GITLAB_TOKEN"
    refs = "refs/merge-requests"

    def listen(self):
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler)
        self.config = write(
            self.box.home / "config/glab-cli/config.yml",
            f"check_update: false\ntelemetry: false\nhosts:\n  {self.host}:\n"
            f"    api_protocol: http\n    api_host: 127.0.0.1:{server.server_address[1]}\n",
        )
        self.config.chmod(0o600)
        self.box.env["GITLAB_HOST"] = self.host
        return server

    def reply(self, query, variables):
        if variables["path"] != "acme/app":
            return {"data": {"project": None}}
        project = {}
        for alias, key, limit in re.findall(
            r"(\w+): mergeRequests\((\w+): \$\2, first: (\d+)", query
        ):
            wanted = variables[key]
            found = [
                each
                for each in self.newest_first(None)
                if (str(each.number) if key == "iids" else each.branch) in wanted
            ]
            project[alias] = self.page(found, int(limit), self.node)
        return {"data": {"project": self.only_asked(project, query)}}

    def node(self, request):
        states = {
            "passed": "SUCCESS",
            "needs_approval": "MANUAL",
            "failed": "FAILED",
            "pending": "RUNNING",
        }
        reviews = {"required": "NOT_APPROVED", "changes_requested": "REQUESTED_CHANGES"}
        return {
            "iid": str(request.number),
            "webUrl": request.url or self.page_url(request.number),
            "state": "opened" if request.state == "open" else request.state,
            "draft": request.draft,
            "mergedAt": _timestamp(request.ended_at) if request.state == "merged" else None,
            "updatedAt": _timestamp(request.ended_at or time.time()),
            "mergeCommitSha": request.merge_commit,
            "targetBranch": request.base,
            "sourceBranch": request.branch,
            "diffHeadSha": request.head,
            "allowCollaboration": request.maintainers_can_push,
            "sourceProjectId": 1 if request.project == "acme/app" else 2,
            "targetProjectId": 1,
            "sourceProject": {"fullPath": request.project},
            "headPipeline": request.checks and {"status": states[request.checks]},
            "detailedMergeStatus": reviews.get(request.review, "MERGEABLE"),
            "approved": request.review != "required",
            "approvedBy": {"nodes": [{"id": "1"}] if request.review == "approved" else []},
        }

    def page_url(self, number):
        return f"https://{self.host}/acme/app/-/merge_requests/{number}"
