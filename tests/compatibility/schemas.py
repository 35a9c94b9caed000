"""Compares two OpenRPC documents: can a program that was written against one use the other?"""

# These describe a value, and neither allow nor forbid any.
_PROSE = {"title", "description"}


def breaks(old, new):
    for kind in ("methods", "x-notifications"):
        current = {each["name"]: each for each in new[kind]}
        for before in old[kind]:
            name = before["name"]
            if name not in current:
                yield f"{name} is gone"
                continue
            after = current[name]
            sent, received = _Comparison(old, new, sent=True), _Comparison(old, new, sent=False)
            params = sent if kind == "methods" else received
            yield from params.compare(_as_object(before), _as_object(after), name)
            if kind == "methods":
                results = before["result"]["schema"], after["result"]["schema"]
                yield from received.compare(*results, f"{name} result")


def _as_object(method):
    return {
        "type": "object",
        "properties": {param["name"]: param["schema"] for param in method["params"]},
        "required": [param["name"] for param in method["params"] if param["required"]],
    }


def _alternatives(document, schema):
    if "$ref" in schema:
        named = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        return _alternatives(document, named)
    if "anyOf" in schema:
        return [found for each in schema["anyOf"] for found in _alternatives(document, each)]
    return [schema]


class _Comparison:
    """What a program sends must still be accepted. What it receives must be no surprise."""

    def __init__(self, old, new, *, sent):
        self._old, self._new, self._sent = old, new, sent

    def compare(self, old, new, where):
        if self._sent and old.get("default") != new.get("default"):
            yield f"{where} has another default"
        before, after = _alternatives(self._old, old), _alternatives(self._new, new)
        if self._sent:
            pairings = [[(each, other) for other in after] for each in before]
        else:
            pairings = [[(other, each) for other in before] for each in after]
        for pairs in pairings:
            yield from min((list(self._compare_one(*pair, where)) for pair in pairs), key=len)

    def _compare_one(self, old, new, where):
        if old.get("type") != new.get("type"):
            yield f"{where} has another type"
            return
        # A new code or status is an addition, like a new field.
        for value in set(old.get("enum", ())) - set(new.get("enum", old.get("enum", ()))):
            yield f"{where} has lost the value {value}"
        for name, schema in old.get("properties", {}).items():
            if name in new.get("properties", {}):
                yield from self.compare(schema, new["properties"][name], f"{where}.{name}")
            else:
                yield f"{where}.{name} is gone"
        was, now = set(old.get("required", ())), set(new.get("required", ()))
        for name in now - was if self._sent else was - now:
            yield f"{where}.{name} is {'now' if self._sent else 'no longer'} required"
        for key in old.keys() - _PROSE - {"type", "enum", "properties", "required", "default"}:
            if isinstance(old[key], dict) and isinstance(new.get(key), dict):
                yield from self.compare(old[key], new[key], f"{where}[]")
            elif old[key] != new.get(key):
                yield f"{where} has another {key}"
