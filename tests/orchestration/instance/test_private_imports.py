import ast
import re
from pathlib import Path

import dagster as dg

import ko_edu_dagster

PACKAGE = Path(ko_edu_dagster.__file__).parent
INSTANCE = PACKAGE / "orchestration" / "instance"


def list_private_names(source):
    """Return what `source` uses of Dagster and its libraries, other than names that `dagster` itself exports."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif (
            isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in ("dg", "dagster")
        ):
            names.append(f"dagster.{node.attr}")
    public_names = {"dagster", *(f"dagster.{name}" for name in dir(dg) if name[0] != "_")}
    return [name for name in names if name.startswith("dagster") and name not in public_names]


def list_modules_with_private_names():
    return [path for path in PACKAGE.rglob("*.py") if list_private_names(path.read_text(encoding="utf-8"))]


def test_private_names_are_recognized():
    source = "import dagster as dg, dagster_graphql\nfrom dagster._core import a\ndg.asset, dg._check"
    assert list_private_names(source) == ["dagster_graphql", "dagster._core.a", "dagster._check"]


def test_only_the_instance_package_uses_private_names():
    assert {path.parent for path in list_modules_with_private_names()} == {INSTANCE}


def test_each_module_with_private_names_is_documented_with_a_test_that_exists():
    repository = PACKAGE.parent
    text = (repository / "docs" / "architecture.md").read_text(encoding="utf-8")
    section = text.partition("## Private Dagster APIs")[2].partition("\n## ")[0]
    test_files = dict(re.findall(r"^\| `(\w+)` \|.*\| `(\S+\.py)` \|$", section, re.MULTILINE))
    # A module may also be listed for undocumented methods of exported classes, which its imports do not show.
    assert {path.stem for path in list_modules_with_private_names()} <= test_files.keys()
    assert all((INSTANCE / f"{module}.py").exists() for module in test_files)
    assert all((repository / "tests" / "orchestration" / name).exists() for name in test_files.values())
