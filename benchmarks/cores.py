"""The speed-up of `dedup`, `score` and `filter` with more cores, and their serial share, on generated text.

The serial share is the main thread's part of the CPU time, with that of a run on 100 documents subtracted from both.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import ProcessCost, measure_command
from benchmarks.synthetic import TextGenerator

ARGUMENTS = {"dedup": [], "score": [], "filter": ["--min-score", "2"]}
_SCRIPT = """
import time
from ko_edu_dagster.cli.main import app

app(standalone_mode=False)
print(time.thread_time())
"""


def measure_on_cores(command: str, source: Path, output_directory: Path, core_count: int) -> ProcessCost:
    """Run `command` on `source`, restricted to the first `core_count` cores."""
    shutil.rmtree(output_directory, ignore_errors=True)
    output = output_directory if command == "dedup" else output_directory / "output.parquet"
    all_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(all_cores)[:core_count])
    try:
        return measure_command([sys.executable, "-c", _SCRIPT, command, source, "-o", output, *ARGUMENTS[command]])
    finally:
        os.sched_setaffinity(0, all_cores)


def run_benchmark(options: argparse.Namespace, work_directory: Path) -> None:
    generator, output_directory = TextGenerator(options.corpus), work_directory / "output"
    generator.write(warm_up := work_directory / "warm-up.parquet", 100)
    byte_count = generator.write(source := work_directory / "documents.parquet", options.documents)
    print(f"{options.documents:,} documents, {byte_count / 1e6:,.0f} MB of text")
    print(f"{'':<8}{'cores':>6}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'speed-up':>10}{'serial':>8}")
    for command in options.commands:
        measure_on_cores(command, warm_up, output_directory, max(options.cores))
        start_up = measure_on_cores(command, warm_up, output_directory, max(options.cores))
        costs = [measure_on_cores(command, source, output_directory, core_count) for core_count in options.cores]
        for core_count, cost in zip(options.cores, costs, strict=True):
            speed_up = costs[0].wall / cost.wall
            serial_seconds = float(cost.output.split()[-1]) - float(start_up.output.split()[-1])
            print(
                f"{command:<8}{core_count:>6}{cost.wall:>8.2f}{cost.cpu:>8.1f}{cost.peak_mb:>9.0f}{speed_up:>10.2f}"
                f"{serial_seconds / (cost.cpu - start_up.cpu):>8.1%}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="Parquet files whose `text` supplies the sentences")
    parser.add_argument("--documents", type=int, default=500_000)
    parser.add_argument("--cores", type=int, nargs="+", default=[2, len(os.sched_getaffinity(0))])
    parser.add_argument("--commands", nargs="+", choices=ARGUMENTS, default=list(ARGUMENTS))
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmark(parser.parse_args(), Path(temporary_directory))
