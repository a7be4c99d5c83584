"""Measure GPU idle time between the first shard and the last, under `run` and under the daemon."""

import argparse
import json
import os
import shlex
import sys
import tempfile
from pathlib import Path

import requests
import tomlkit

from benchmarks.measure import KO_EDU, measure_command
from benchmarks.synthetic import TextGenerator
from ko_edu_dagster.build.asset import BuildOptions
from ko_edu_dagster.orchestration.backfill import open_daemon_builder
from ko_edu_dagster.orchestration.run_result import RunResult
from ko_edu_dagster.project.project import Project


def make_project(root, documents, options):
    """The engine is started, leased and supervised as usual, but is a fake with the throughput of an RTX 5090."""
    (root / "model").mkdir(parents=True)
    (root / "model" / "config.json").write_text("{}")
    engine = root / "vllm"
    fake_judge = shlex.join([sys.executable, "-m", "tests.fakes.judge", "--tokenizer", options.tokenizer])
    engine.write_text(f'#!/bin/sh\ncd {shlex.quote(os.fspath(Path.cwd()))} && exec {fake_judge} "$@" --pace\n')
    engine.chmod(0o755)
    judge = {"model": "./model", "tokenizer": options.tokenizer, "audit": False, "shard_size": options.shard_size}
    source = {"name": "web", "path": str(documents), "annotate": options.shards * options.shard_size}
    config = {"judge": judge | {"engine": {"executable": str(engine), "device": "cpu"}}, "source": [source]}
    (root / "ko-edu.toml").write_text(tomlkit.dumps(config))
    measure_command([*KO_EDU, "-C", root, "run", "--until", "truncated"])


def annotate_with_cli(root):
    measure_command([*KO_EDU, "-C", root, "run", "--until", "annotations"])


def annotate_with_daemon(root):
    project, result = Project(root), RunResult()
    with open_daemon_builder(project, BuildOptions(), result) as build:
        build(project.graph.select("annotations"))
    if result.failed:
        raise SystemExit(result.failed)


def main():
    runners = {"run": annotate_with_cli, "daemon": annotate_with_daemon}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--tokenizer", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--shards", type=int, default=3)
    parser.add_argument("--shard-size", type=int, default=4096)
    parser.add_argument("--under", nargs="+", choices=runners, default=list(runners))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        os.environ["KO_EDU_ENGINE_DIR"] = str(directory / "engine")
        TextGenerator(options.corpus).write(directory / "web.parquet", int(1.2 * options.shards * options.shard_size))
        for name in options.under:
            make_project(directory / name, directory / "web.parquet", options)
            try:
                runners[name](directory / name)
                (engine,) = json.loads(measure_command([*KO_EDU, "engine", "status", "--json"]).output)
                stats = requests.get(f"{engine['url']}/stats", timeout=10).json()
            finally:
                measure_command([*KO_EDU, "engine", "stop"])
            busy, idle = stats["busy_seconds"], stats["idle_seconds"]
            waiting = f"waiting {idle:.1f} s ({idle / (busy + idle):.2%})"
            print(f"{name}: {stats['documents']:,} documents, busy {busy:.0f} s, {waiting}")


if __name__ == "__main__":
    main()
