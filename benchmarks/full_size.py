"""Simulate the original job: 650,000 documents in ten sources, judged over HTTP by a server that answers at once."""

import argparse
import json
import tempfile
import tomllib
from collections import Counter
from importlib.resources import files
from pathlib import Path

import dagster as dg
import polars as pl
import tomlkit

from benchmarks.client import start_fake_judge
from benchmarks.measure import KO_EDU, measure_command
from benchmarks.synthetic import TextGenerator
from ko_edu_dagster.orchestration.instance.factory import open_instance
from ko_edu_dagster.project.project import Project


def make_sources(corpus, directory, share):
    """The preset's ten sources and quotas, times `share`."""
    preset = tomllib.loads(files("ko_edu_dagster").joinpath("project/presets/ko-edu-500k.toml").read_text("utf-8"))
    generator, sources, size = TextGenerator(corpus), [], 0
    for source in preset["source"]:
        path = directory / f"{source['name']}.parquet"
        size += generator.write(path, round(source["take"] * share))
        sources.append({"name": source["name"], "path": str(path), "annotate": round(source["annotate"] * share)})
    return sources, size


def sum_seconds_by_asset(root):
    seconds = Counter()
    with open_instance(Project(root)) as instance:
        for record in instance.get_run_records(dg.RunsFilter(), ascending=True):
            seconds[next(iter(record.dagster_run.asset_selection)).path[0]] += record.end_time - record.start_time
    return seconds


def get_size_mb(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file()) / 1e6


def run_job(options, share, directory):
    sources, size = make_sources(options.corpus, directory / "inputs", share)
    root = directory / "project"
    root.mkdir()
    command = [*KO_EDU, "-C", root]
    with start_fake_judge(options.tokenizer) as (judge, server):
        keys = {"urls": list(judge.urls), "model": judge.model, "tokenizer": options.tokenizer}
        (root / "ko-edu.toml").write_text(tomlkit.dumps({"judge": keys, "source": sources}))
        cost = measure_command([*command, "run"])
        server_cpu, server_mb = sum(server.cpu_times()[:2]), server.memory_info().rss / 1e6
    counts = (
        pl.DataFrame(json.loads(measure_command([*command, "status", "--json"]).output)["sources"])
        .sum()
        .row(0, named=True)
    )
    last_id = pl.read_parquet(max((root / "dataset/data").glob("train-*")), columns=["id"])["id"][-1]
    print(f"\n{counts['read']:,} documents ({size / 1e6:,.0f} MB): {counts['train']:,} train, {counts['test']:,} test")
    print(f"  run: {cost.wall:,.0f} s, {cost.cpu:,.0f} CPU s, peak {cost.peak_mb:,.0f} MB")
    print(f"  fake server, on the same cores: {server_cpu:,.0f} CPU s, {server_mb:,.0f} MB")
    print("  seconds: " + ", ".join(f"{asset} {seconds:,.0f}" for asset, seconds in sum_seconds_by_asset(root).items()))
    for arguments in (["run"], ["status"], ["trace", last_id]):
        print(f"  then {arguments[0]}: {measure_command([*command, *arguments]).wall:.2f} s")
    directories = [
        *sorted((root / "build").iterdir()),
        *(root / name for name in ("judgements", "dataset", "filtered")),
    ]
    sizes = ", ".join(f"{path.name} {get_size_mb(path):,.0f}" for path in directories if get_size_mb(path) >= 1)
    input_mb = get_size_mb(directory / "inputs")
    print(f"  disk: {get_size_mb(root):,.0f} MB ({sizes}); the inputs take {input_mb:,.0f} MB")
    return cost.wall


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True, help="real Korean text to draw sentences from")
    parser.add_argument("--tokenizer", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.1, 1.0], help="of the full size")
    parser.add_argument("--keep", type=Path, help="keep the projects in this directory")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        wall_seconds = [
            run_job(options, share, (options.keep or Path(scratch)) / str(share)) for share in options.shares
        ]
    if len(wall_seconds) > 1:
        size_ratio, time_ratio = options.shares[-1] / options.shares[0], wall_seconds[-1] / wall_seconds[0]
        print(f"\n{size_ratio:g} times the size: {time_ratio:.1f} times as long.")


if __name__ == "__main__":
    main()
