"""A model that follows a script. A prompt names its script, as `SCRIPT-12`."""

import contextlib
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.real_agents.rig.model_apis import APIS, Prompt, Result, as_text
from tests.real_agents.rig.steps import ApiError, Hold, Subagent, Tool

_numbers = itertools.count(1)


class Script:
    """The steps that one prompt calls for. After the last, the model says "done"."""

    def __init__(self, model, agent, steps, cwd):
        self._model, self._agent, self._cwd = model, agent, cwd
        self.steps = list(steps)
        self.prompt = f"SCRIPT-{next(_numbers)}"
        # The body of each request, which has everything that the model was told.
        self.requests = []
        self.finished = threading.Event()
        self._calls_by_step, self._result_indexes, self._shown = {}, {}, []
        model.scripts[self.prompt] = self

    @property
    def results(self):
        """What the model was shown for each step so far, apart from holds."""
        return [self._shown[i] for i in self._result_indexes.values() if i < len(self._shown)]

    def next_call(self, shown):
        """The tool call that follows these results. An agent may ask twice, as when it retries."""
        self._shown, earlier_calls = shown, 0
        for position, step in enumerate(self.steps):
            if isinstance(step, Hold):
                if earlier_calls == len(shown):
                    step.reached.set()
                    step.released.wait()
                continue
            if isinstance(step, ApiError):
                self.finished.set()
                return step
            if position not in self._calls_by_step:
                self._calls_by_step[position] = self._calls_for(step)
            calls = self._calls_by_step[position]
            self._result_indexes[position] = earlier_calls + len(calls) - 1
            if len(shown) < earlier_calls + len(calls):
                return calls[len(shown) - earlier_calls]
            earlier_calls += len(calls)
            # On a terminal, Claude Code runs every subagent in the background.
            if isinstance(step, Subagent) and "Async agent launched" in shown[earlier_calls - 1]:
                step.script.finished.wait(None if step.waits else 0)
        self.finished.set()
        return None

    def _calls_for(self, step):
        step = step(self) if callable(step) else step
        if isinstance(step, Subagent):
            steps = [*step.steps, *self._agent.last_steps_of_subagent]
            step.script = Script(self._model, self._agent, steps, self._cwd)
        return [step] if isinstance(step, Tool) else self._agent.calls_for(step, self._cwd)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        api = next((api for api in APIS if path.endswith(api.path_ends)), None)
        call = api and self._next_call(api, json.loads(body))
        # The agent may have gone while the model was held.
        with contextlib.suppress(OSError):
            if not api:
                self.send_error(404)
                return
            if isinstance(call, ApiError):
                self._refuse(call.status)
                return
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for event in api.events(call, next(_numbers)):
                name = f"event: {event['type']}\n" if api.names_its_events else ""
                self.wfile.write(f"{name}data: {as_text(event)}\n\n".encode())

    def _refuse(self, status):
        error = {"type": "invalid_request_error", "code": status, "message": "the mock refuses"}
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"type": "error", "error": error}).encode())

    def _next_call(self, api, body):
        # A request with no tools, or with a schema for its answer, is for a title or the like.
        has_tools = body.get("tools") or any(item.get("tools") for item in body.get("input", ()))
        if not has_tools or "format" in (body.get("text") or {}):
            return None
        script, shown = None, []
        for said in api.conversation(body):
            if isinstance(said, Prompt) and (names := re.findall(r"SCRIPT-\d+", said)):
                script, shown = self.server.scripts[names[-1]], []
            elif isinstance(said, Result):
                shown.append(str(said))
        if not script:
            return None
        script.requests.append(body)
        return script.next_call(shown)


class MockModel(ThreadingHTTPServer):
    def __init__(self, listener):
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.url = "http://{}:{}".format(*listener.getsockname())
        self.scripts = {}
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        for script in list(self.scripts.values()):
            for step in script.steps:
                if isinstance(step, Hold):
                    step.release()
        self.shutdown()
        self.server_close()
