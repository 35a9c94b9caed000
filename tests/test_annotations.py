"""Since Python 3.14, a class's annotations are evaluated late, with its own members in scope."""

import ast
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "worktreed"


def shadowed_names(cls):
    fields = [node for node in cls.body if isinstance(node, ast.AnnAssign)]
    methods = [
        node for node in cls.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    ]
    members = {field.target.id for field in fields} | {method.name for method in methods}
    used = (node for field in fields for node in ast.walk(field.annotation))
    return members & {node.id for node in used if isinstance(node, ast.Name)}


def test_no_member_of_a_class_hides_a_name_that_its_annotations_use():
    found = {
        f"{path.relative_to(SOURCE)}: {node.name}.{name}"
        for path in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef)
        for name in shadowed_names(node)
    }
    assert found == set()
