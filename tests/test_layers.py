import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ko_edu_dagster
from ko_edu_dagster.assets import ASSETS

PACKAGE = Path(ko_edu_dagster.__file__).parent
DAGSTER_LAYERS = ["definitions", "orchestration", "resources"]
WORK_LAYERS = ["dataset", "export", "decontamination", "judge", "filtering", "classifier", "dedup", "tokenization"]
LAYERS = [
    *["__main__", "__init__", "cli", *DAGSTER_LAYERS, "explorer", "lineage", "assets", "report", "project", "build"],
    *[*WORK_LAYERS, "sources", "writers", "metrics", "utils", "errors"],
]


def walk_runtime_nodes(node):
    yield node
    if not (isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from walk_runtime_nodes(child)


def list_imports():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in walk_runtime_nodes(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, layer, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((path, layer, [*node.module.split("."), alias.name]) for alias in node.names)


def test_imports_point_down():
    violations = set()
    for path, layer, (top, *rest) in list_imports():
        points_up = top == "ko_edu_dagster" and LAYERS.index(rest[0]) < LAYERS.index(layer)
        if points_up or top in ("tests", "benchmarks") or (top.startswith("dagster") and layer not in DAGSTER_LAYERS):
            violations.add(f"{path.relative_to(PACKAGE)} imports {'.'.join([top, *rest[:1]])}")
    assert not violations


def test_the_judge_does_not_import_the_classifier_for_statistics():
    importers = {path.name for path, layer, name in list_imports() if layer == "judge" and name[1:2] == ["classifier"]}
    assert not importers & {"agreement.py", "audit.py", "rubric.py", "sampling.py"}


def test_the_build_package_names_no_asset():
    pattern = re.compile("|".join(f'"{asset.name}["/]' for asset in ASSETS))
    assert not [path.name for path in (PACKAGE / "build").glob("*.py") if pattern.search(path.read_text())]


def test_every_module_in_assets_declares_the_asset_of_its_name():
    assert {path.stem for path in (PACKAGE / "assets").glob("[a-z]*.py")} == {asset.name for asset in ASSETS}


@pytest.mark.parametrize(
    ("module", "forbidden"),
    [
        ("cli.main", "dagster polars pyarrow numpy"),
        ("assets", "dagster polars pyarrow numba"),
        ("project.status", "dagster polars pyarrow numba"),
        ("lineage.trace", "dagster numpy pyarrow"),
        ("orchestration.code_location", "polars pyarrow numba datasets"),
        ("dedup.deduplicate", "dagster datasets"),
        ("filtering.filter_corpus", "dagster datasets"),
    ],
)
def test_start_up_imports_only_what_it_needs(module, forbidden):
    code = f"import sys, ko_edu_dagster.{module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not set(forbidden.split()) & set(loaded)
