"""Wall seconds of each command, of the Python functions and of a build in the UI, on a tiny and a large input."""

import argparse
import tempfile
import time
from pathlib import Path

import polars as pl

import ko_edu_dagster as ko_edu
from benchmarks.measure import KO_EDU, measure_command
from benchmarks.synthetic import TextGenerator
from ko_edu_dagster.build.asset import BuildOptions
from ko_edu_dagster.orchestration.backfill import open_daemon_builder
from ko_edu_dagster.orchestration.run_result import RunResult


def time_call(action, *arguments, **options):
    start_time = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start_time


def time_commands(documents, extra, directory):
    project, out = ["-C", directory / "project"], ["-o", directory / "out.parquet"]
    arguments_by_name = {
        "init": ["init", directory / "project", documents, "--judge", "builtin"],
        "run": [*project, "run"],
        "run, with nothing to do": [*project, "run"],
        "status": [*project, "status"],
        "trace ID": [*project, "trace", "documents:50"],
        "trace --text": [*project, "trace", "--text", pl.read_parquet(documents)["text"][-1][:60]],
        "add 100 documents": [*project, "add", extra],
        "run, after that": [*project, "run"],
        "annotate --limit 100": [*project, "annotate", documents, *out, "--limit", 100],
        "dedup": ["dedup", documents, "-o", directory / "deduplicated"],
        "train": ["train", directory / "project" / "dataset", "-o", directory / "model.safetensors"],
        "score": ["score", documents, *out],
        "filter --min-score 3": ["filter", documents, *out, "--min-score", 3],
        "filter --top 0.1": ["filter", documents, *out, "--top", 0.1],
    }
    return {
        f"`ko-edu {name}`": measure_command([*KO_EDU, *arguments]).wall for name, arguments in arguments_by_name.items()
    }


def time_functions(documents, extra, directory):
    """Time the Python functions after a warm-up call of each."""
    column, classifier = pl.read_parquet(documents)["text"], ko_edu.load_classifier()
    classifier.score(column[:1])
    ko_edu.deduplicate(extra, directory / "warm")
    return {
        "`deduplicate`": time_call(ko_edu.deduplicate, documents, directory / "from python"),
        "`classifier.score`, a list": time_call(classifier.score, column.to_list()),
        "`classifier.score`, a Polars column": time_call(classifier.score, column),
    }


def time_ui_build(documents, extra, directory):
    project, result = ko_edu.init(directory / "ui", documents, judge="builtin"), RunResult()
    with open_daemon_builder(project, BuildOptions(), result) as build:
        seconds = time_call(build, project.graph.select())
    if result.failed:
        raise SystemExit(result.failed)
    return {"Materialize all": seconds}


def main():
    parts = {"commands": time_commands, "python": time_functions, "ui": time_ui_build}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True, help="real Korean text to draw sentences from")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 50_000])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    generator, columns = TextGenerator(options.corpus, seed=1), {}
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            directory = Path(scratch)
            megabytes = generator.write(documents := directory / "documents.parquet", size) / 1e6
            generator.write(extra := directory / "extra.parquet", 100)
            timings = [parts[name](documents, extra, directory) for name in options.parts]
        columns[f"{size:,} documents, {megabytes:,.1f} MB"] = {name: t for part in timings for name, t in part.items()}
    print("| Seconds |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for name in next(iter(columns.values())):
        print(f"| {name} |", " | ".join(f"{column[name]:.3g}" for column in columns.values()), "|")


if __name__ == "__main__":
    main()
