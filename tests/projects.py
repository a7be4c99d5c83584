"""Create small projects, and materialize them without Dagster."""

import json

import polars as pl
import tomlkit

from ko_edu_dagster.build.asset import BuildOptions
from ko_edu_dagster.build.materialize import materialize_partition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.project.project import Project
from tests.fakes.generated_text import generate_document


def make_rows(name, count, start=0):
    return [
        {"id": f"{name}{n}", "text": generate_document(f"{name}{n}", 3 + n % 6)} for n in range(start, start + count)
    ]


def write_rows(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), encoding="utf-8")
    return path


def make_project(root, sources, judge=None, **tables):
    """`sources` maps a name to its records, or to its records and further keys. The judge defaults to builtin."""
    config = {"judge": judge or {"kind": "builtin"}, **tables, "source": []}
    for name, definition in sources.items():
        records, keys = definition if isinstance(definition, tuple) else (definition, {})
        write_rows(root / "inputs" / f"{name}.jsonl", records)
        config["source"].append({"name": name, "path": f"inputs/{name}.jsonl", **keys})
    (root / "ko-edu.toml").write_text(tomlkit.dumps(config), encoding="utf-8")
    return root


def edit_config(root, table, index=None, **keys):
    """Set keys of one table of the config; None removes a key."""
    config = tomlkit.parse((root / "ko-edu.toml").read_text(encoding="utf-8"))
    target = config.setdefault(table, {}) if index is None else config[table][index]
    for key, value in keys.items():
        if value is None:
            del target[key]
        else:
            target[key] = value
    (root / "ko-edu.toml").write_text(tomlkit.dumps(config), encoding="utf-8")


def take_snapshot(root):
    return Snapshot(Project(root))


def build_all(root, until="splits", **options):
    """Return the names of the partitions that were materialized."""
    project = Project(root)
    partitions = Snapshot(project).get_pending(project.graph.select(until))
    return [
        str(partition)
        for partition in partitions
        if materialize_partition(project, partition, BuildOptions(**options))[1]
    ]


def read_asset_table(root, asset, name=None):
    """Return the rows of every partition of an asset."""
    project = Project(root)
    return pl.concat(
        pl.read_parquet(project.store.get_table_path(partition, name)) for partition in project.graph.partitions[asset]
    )


def _read_parquet_files(paths):
    return pl.read_parquet(sorted(paths), glob=False)


def read_split(root, name):
    return _read_parquet_files(root.glob(f"dataset/data/{name}-*.parquet"))


def read_filtered(root):
    return _read_parquet_files(root.glob("filtered/*/*.parquet"))
