"""Builds the OpenRPC document that `rpc.discover` returns, from the methods' declarations."""

from collections.abc import Sequence
from typing import Any

import msgspec

from worktreectl import VERSION
from worktreed.api.method import AnyMethod
from worktreed.api.released_schema_names import CURRENT_NAME_BY_RELEASED_NAME

_REFERENCE = "#/components/schemas/{name}"


def _as_draft_7(schema: Any) -> Any:
    """Convert msgspec's schemas to JSON Schema draft 7 for OpenRPC. Only tuples differ."""
    if isinstance(schema, list):
        return list(map(_as_draft_7, schema))
    if not isinstance(schema, dict):
        return schema
    converted = {key: _as_draft_7(value) for key, value in schema.items()}
    if "prefixItems" in converted:
        converted["items"] = converted.pop("prefixItems")
    return converted


def openrpc(methods: Sequence[AnyMethod], notifications: dict[str, type]) -> dict[str, Any]:
    types = [*(m.params for m in methods), *(m.result for m in methods), *notifications.values()]
    references, components = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    schemas, components = dict(zip(types, references, strict=True)), _as_draft_7(components)
    aliases = {old: components[new] for old, new in CURRENT_NAME_BY_RELEASED_NAME.items()}

    def params_of(model: type) -> list[dict[str, Any]]:
        object_schema = components[schemas[model]["$ref"].rpartition("/")[2]]
        params = [
            {
                "name": name,
                "description": schema.get("description", ""),
                "required": name in object_schema["required"],
                "schema": schema,
            }
            for name, schema in object_schema["properties"].items()
        ]
        return sorted(params, key=lambda param: not param["required"])

    return {
        "openrpc": "1.3.2",
        "info": {"title": "worktreed", "version": VERSION},
        "methods": [
            {
                "name": each.name,
                "summary": each.summary,
                "paramStructure": "by-name",
                "params": params_of(each.params),
                "result": {"name": "result", "schema": schemas[each.result]},
                "x-changes": each.changes,
            }
            for each in methods
        ],
        "components": {"schemas": components | aliases},
        # OpenRPC has no field for the notifications that a server sends, so this is an extension.
        "x-notifications": [
            {"name": name, "summary": model.__doc__, "params": params_of(model)}
            for name, model in notifications.items()
        ],
    }
