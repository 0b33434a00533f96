"""The package's names are imported lazily, and look like any others."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

import sklearn_acl


def test_type_checkers_see_the_objects_that_a_star_import_gives():
    tree = ast.parse(Path(sklearn_acl.__file__).read_text())
    typed = {
        alias.name: f"sklearn_acl.{node.module}" if node.module else "sklearn_acl"
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.level
        for alias in node.names
    }
    imported = {}
    exec("from sklearn_acl import *", imported)
    assert imported.keys() - {"__builtins__"} == typed.keys() <= set(dir(sklearn_acl))
    for name, module in typed.items():
        assert imported[name] is getattr(import_module(module), name)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'certyfy'"):
        sklearn_acl.certyfy  # noqa: B018
