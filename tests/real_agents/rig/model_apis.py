"""The four protocols in which the agents talk to a model.

`conversation` turns a request into a list of `Prompt` and `Result`. `events` streams an answer,
which is one tool call, or the word "done" if `call` is None.
"""

import json


class Prompt(str):
    """What the person, or a parent agent, said to the model."""


class Result(str):
    """What the model was shown of a tool call."""


def as_text(value):
    if isinstance(value, list):
        return "\n".join(as_text(p.get("text", p) if isinstance(p, dict) else p) for p in value)
    return value if isinstance(value, str) else json.dumps(value)


class AnthropicMessages:
    path_ends = "/messages"
    names_its_events = True

    def conversation(self, body):
        for message in (each for each in body["messages"] if each["role"] == "user"):
            content = message["content"]
            for part in content if isinstance(content, list) else [{"text": content}]:
                if part.get("type") == "tool_result":
                    yield Result(as_text(part.get("content", "")))
                else:
                    yield Prompt(part.get("text", ""))

    def events(self, call, number):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
        if call:
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": call.name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "mock"}
        yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        stop = {"stop_reason": "tool_use" if call else "end_turn"}
        yield {"type": "message_delta", "delta": stop, "usage": usage}
        yield {"type": "message_stop"}


class OpenAIResponses:
    path_ends = "/responses"
    names_its_events = True

    def conversation(self, body):
        for item in body["input"]:
            if item.get("type", "").endswith("call_output"):
                yield Result(as_text(item["output"]))
            elif item.get("role") == "user" or item.get("type") == "agent_message":
                yield Prompt(as_text(item))

    def events(self, call, number):
        text = [{"type": "output_text", "text": "done"}]
        item = {"type": "message", "role": "assistant", "id": f"msg_{number}", "content": text}
        if call:
            namespace, _, name = call.name.rpartition(".")
            item = {"call_id": f"call_{number}", "name": name}
            item |= {"namespace": namespace} if namespace else {}
            if isinstance(call.arguments, str):
                item |= {"type": "custom_tool_call", "input": call.arguments}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(call.arguments)}
        response = {"id": f"resp_{number}"}
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        yield {"type": "response.created", "response": response}
        yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": {**response, "usage": usage}}


class OpenAIChat:
    path_ends = "/chat/completions"
    names_its_events = False

    def conversation(self, body):
        for message in body["messages"]:
            if kind := {"tool": Result, "user": Prompt}.get(message["role"]):
                yield kind(as_text(message["content"]))

    def events(self, call, number):
        delta = {"role": "assistant", "content": "done"}
        if call:
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            one = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
            delta = {"role": "assistant", "tool_calls": [one]}
        chunk = {"id": f"c{number}", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        yield {**chunk, "choices": [{"index": 0, "delta": delta}]}
        reason = "tool_calls" if call else "stop"
        yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
        yield "[DONE]"


class GeminiContent:
    path_ends = ":streamGenerateContent"
    names_its_events = False

    def conversation(self, body):
        for content in (each for each in body["contents"] if each.get("role") == "user"):
            for part in content["parts"]:
                if "functionResponse" in part:
                    yield Result(as_text(list(part["functionResponse"]["response"].values())))
                else:
                    yield Prompt(part.get("text", ""))

    def events(self, call, _number):
        part = {"text": "done"}
        if call:
            part = {"functionCall": {"name": call.name, "args": call.arguments}}
        content = {"role": "model", "parts": [part]}
        yield {"candidates": [{"content": content, "finishReason": "STOP"}]}


APIS = (AnthropicMessages(), OpenAIResponses(), OpenAIChat(), GeminiContent())
