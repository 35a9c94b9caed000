"""`rpc.discover`, and the API page that is made from it."""

import json
import re
import sys

import jsonschema
import referencing
import referencing.jsonschema

from tests.support.pages import DOCS, generated_part
from tests.support.sandbox import write
from tests.support.users import NODE_MODULES, needs_npm_package, needs_program

PAGE = DOCS / "api.md"


def tables(document):
    def params(of):
        return ", ".join(each["name"] + "?" * (not each["required"]) for each in of["params"])

    def fields(schema):
        name = schema.get("$ref", "").rpartition("/")[2]
        return ", ".join(document["components"]["schemas"][name]["properties"]) if name else ""

    rows = ["| Method | Does | Params | Result |", "|---|---|---|---|"]
    rows += [
        f"| `{m['name']}` | {m['summary']} | {params(m)} | {fields(m['result']['schema'])} |"
        for m in document["methods"]
    ]
    rows += ["", "| Notification | Is | Params |", "|---|---|---|"]
    rows += [
        f"| `{n['name']}` | {n['summary']} | {params(n)} |" for n in document["x-notifications"]
    ]
    return "\n".join(rows) + "\n"


def test_the_page_has_not_drifted(client):
    current = tables(client.call("rpc.discover"))
    assert generated_part("api.md", current) == current, "run `make docs`"


def test_every_param_and_every_field_has_a_description(client):
    document = client.call("rpc.discover")
    described = {
        f"{each['name']}.{param['name']}": param["description"]
        for each in (*document["methods"], *document["x-notifications"])
        for param in each["params"]
    }
    for name, schema in document["components"]["schemas"].items():
        for field, properties in schema.get("properties", {}).items():
            described[f"{name}.{field}"] = properties.get("description", "")
    assert {"create.branch", "progress.id", "Precheck.dirtyCount"} <= described.keys()
    assert [name for name, text in described.items() if not text.endswith(".")] == []


@needs_npm_package("@open-rpc/meta-schema")
def test_the_document_is_valid_openrpc(box, client):
    def exported(package, name):
        code = f"console.log(JSON.stringify(require('{package}').{name}))"
        return box.run("node", "-e", code, env={"NODE_PATH": NODE_MODULES}).json

    meta = exported("@open-rpc/meta-schema", "openrpcDocument")
    draft = referencing.jsonschema.DRAFT7
    # It names the schema of schemas by a URL. What that serves is draft 7.
    plain = jsonschema.Draft7Validator.META_SCHEMA
    of_schemas = draft.create_resource(
        {**plain, "definitions": {**plain["definitions"], "JSONSchemaObject": plain}}
    )
    urls = ("https://meta.json-schema.tools", "https://meta.json-schema.tools/")
    registry = referencing.Registry().with_resources((url, of_schemas) for url in urls)
    validator = jsonschema.Draft7Validator(meta, registry=registry)
    document = client.call("rpc.discover")
    validator.validate(document)
    del document["methods"][0]["params"][0]["schema"]
    assert not validator.is_valid(document)


def test_real_results_fit_their_schemas(box, repo, client):
    document = client.call("rpc.discover")
    schemas = {method["name"]: method["result"]["schema"] for method in document["methods"]}
    for name in ("a", "b"):
        write(box.worktree(repo, name) / "f", name)
    for name in ("precheck", "list", "verdict", "overlap", "subscribe", "rescue.list", "claim"):
        schema = {"allOf": [schemas[name]], "components": document["components"]}
        jsonschema.Draft7Validator(schema).validate(client.call(name, path=repo))


@needs_program("socat")
def test_the_pages_examples_work(box, repo, client):
    line, program = re.findall(r"```\w+\n(.*?)```", PAGE.read_text(), re.DOTALL)[:2]
    assert json.loads(box.run("sh", "-c", line, cwd=repo).stdout)["result"]["state"] == "CLEAN"
    assert len(program.splitlines()) == 10
    monitor = box.popen(sys.executable, "-c", program, cwd=repo)
    assert monitor.stdout.readline() == b"{'repo': 0}\n"
    write(repo / "new")
    assert monitor.stdout.readline() == b"{'repo': 1}\n"
