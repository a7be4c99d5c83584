"""Time the explorer's pages on a synthetic project of the original job's size."""

import argparse
import re
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode

import polars as pl
import tomlkit
from starlette.testclient import TestClient

from benchmarks.measure import measure_command
from benchmarks.synthetic import TextGenerator
from ko_edu_dagster.build.materialize import materialize_partition
from ko_edu_dagster.explorer.app import create_explorer_app
from ko_edu_dagster.project.project import Project

SOURCE_COUNT = 10
REPEAT_COUNT = 3


def build_project(root, corpus, document_count, judged_count):
    generator, sources, size = TextGenerator(corpus), [], 0
    for index in range(SOURCE_COUNT):
        path = root / "inputs" / f"{index}.parquet"
        size += generator.write(path, document_count // SOURCE_COUNT)
        sources.append(
            {"name": f"source{index}", "path": f"inputs/{path.name}", "annotate": judged_count // SOURCE_COUNT}
        )
    config = {"judge": {"kind": "builtin"}, "classifier": {"kinds": ["ngram"]}, "filter": {"min_score": 2}}
    (root / "ko-edu.toml").write_text(tomlkit.dumps(config | {"source": sources}))
    print(f"{document_count:,} documents ({size / 1e6:,.0f} MB), {judged_count:,} of them judged")
    project = Project(root)
    for partition in project.graph.select("filtered"):
        materialize_partition(project, partition)


def list_requests(root):
    last_source = f"source{SOURCE_COUNT - 1}"
    judged_id = pl.read_parquet(max(root.glob("dataset/data/train-*")), columns=["id"], glob=False)["id"][-1]
    duplicate_id = pl.read_parquet(root / f"build/deduplicated/{last_source}/dropped.parquet", glob=False)["id"][-1]
    return {
        "overview": "/",
        "document by id": "/?" + urlencode({"q": judged_id}),
        "duplicate by id": "/document?" + urlencode({"id": duplicate_id}),
        "list, last page": "/browse?page=1000000",
        "list, filtered": f"/browse?source={last_source}&outcome=passed&min_score=2.5&page=3",
        "list, highest score": "/browse?sort=highest",
        "list, random sample": "/browse?sort=random&seed=1",
        "list, disagreement": "/browse?sort=disagreement",
        "threshold": "/threshold?threshold=2.5",
        "snippet, common": "/?" + urlencode({"q": "하는 경우에는"}),
        "snippet, absent (reads all text)": "/?" + urlencode({"q": "이 문장은 어느 문서에도 들어 있지 않다"}),
    }


def time_request(client, path):
    """Return the wall and CPU seconds of one request."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    client.get(path).raise_for_status()
    return time.perf_counter() - wall_start, time.process_time() - cpu_start


def get_peak_mb():
    """Unlike `ru_maxrss`, VmHWM is not inherited from the parent process."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def measure_pages(root):
    shutil.rmtree(root / ".cache" / "explorer", ignore_errors=True)
    requests = list_requests(root)
    with TestClient(create_explorer_app(root)) as client:
        print("first request, which builds the index: {:.2f} s, {:.2f} CPU s".format(*time_request(client, "/")))
        for name, path in requests.items():
            samples = [time_request(client, path) for _ in range(REPEAT_COUNT)]
            wall, cpu = map(statistics.median, zip(*samples, strict=True))
            print(f"{name}: {wall:.2f} s, {cpu:.2f} CPU s, peak so far {get_peak_mb():,.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", help="real Korean text to draw sentences from; without it, --project is measured")
    parser.add_argument("--project", type=Path, help="the project directory; default: a temporary one")
    parser.add_argument("--documents", type=int, default=650_000)
    parser.add_argument("--judged", type=int, default=5_000)
    options = parser.parse_args()
    if not (options.corpus or options.project):
        parser.error("give --corpus, or the --project of an earlier run")
    if not options.corpus:
        return measure_pages(options.project.resolve())
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = options.project or Path(temporary_directory)
        build_project(root, options.corpus, options.documents, options.judged)
        # A new process, so that the peak memory excludes the build.
        print(measure_command([sys.executable, "-m", "benchmarks.explorer", "--project", root]).output)


if __name__ == "__main__":
    main()
