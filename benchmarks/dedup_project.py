"""Growth of a project: the cost of deduplicating a late part beside an early one, and of 100 sources beside 10."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tomlkit

from benchmarks.measure import KO_EDU, measure_command
from benchmarks.synthetic import TextGenerator
from ko_edu_dagster.build.materialize import materialize_partition
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.project.project import Project

WORDS_PER_DOCUMENT = 12
COPY_SHARE = 0.06
MEASURED_PART_COUNT = 3
"""Up to the tenth part and up to the last. About every third part merges files of the index."""
REPEAT_COUNT = 3
_MATERIALIZE_SCRIPT = """
import resource, sys, time
import polars, ko_edu_dagster.dedup.persistent_index
from ko_edu_dagster.build.materialize import materialize_partition
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.project.project import Project

start = time.process_time()
materialize_partition(Project(sys.argv[1]), AssetPartition("deduplicated", sys.argv[2]))
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(time.process_time() - start, int(peak) / 1e3)
"""


def write_project(root: Path, sources: list[dict]) -> Path:
    root.mkdir(exist_ok=True)
    (root / "ko-edu.toml").write_text(tomlkit.dumps({"judge": {"kind": "builtin"}, "source": sources}))
    return root


def write_parts(directory: Path, corpus: Path, part_count: int, row_count: int) -> None:
    """Write short documents with long ids. `COPY_SHARE` of them repeat a document of any earlier part."""
    directory.mkdir(parents=True)
    texts = pq.read_table(corpus, columns=["text"])["text"].cast(pa.string()).combine_chunks()
    words, rng = pc.utf8_split_whitespace(texts[::20]).flatten(), np.random.default_rng(0)
    multipliers = rng.integers(2**62, size=WORDS_PER_DOCUMENT, dtype=np.uint64) * np.uint64(2) + np.uint64(1)
    for part_index in range(part_count):
        ids = np.arange(row_count) + part_index * row_count
        # A document's words are a function of its seed, so a copy needs only the seed of its original.
        seeds = np.where(rng.random(row_count) < COPY_SHARE, rng.integers(ids + 1), ids).astype(np.uint64)
        word_indices = ((seeds[:, None] + np.uint64(1)) * multipliers >> np.uint64(32)) % np.uint64(len(words))
        lists = pa.ListArray.from_arrays(
            np.arange(row_count + 1) * WORDS_PER_DOCUMENT, words.take(word_indices.ravel())
        )
        keys = pc.utf8_lpad(pa.array(ids).cast(pa.string()), 47, "0")  # As long as FineWeb's.
        pq.write_table(
            pa.table({"id": keys, "text": pc.binary_join(lists, " ")}), directory / f"{part_index:04d}.parquet"
        )


def prepare_parts(options: argparse.Namespace, work_directory: Path) -> Project:
    """Return a project that is built up to `signatures`, from what an earlier run left in `work_directory`."""
    directory = work_directory / f"parts-{options.parts}x{options.part_size}"
    if not (directory / "project").exists():
        shutil.rmtree(directory, ignore_errors=True)
        write_parts(directory / "parts", options.corpus, options.parts, options.part_size)
    source = {"name": "web", "path": "../parts", "parts": options.parts, "annotate": 100}
    project = Project(write_project(directory / "project", [source]))
    for partition in project.graph.partitions["documents"] + project.graph.partitions["signatures"]:
        materialize_partition(project, partition)
    for name in ("build/deduplicated", ".cache/dedup_index"):
        shutil.rmtree(project.root / name, ignore_errors=True)
    return project


def measure_part(project: Project, partition: AssetPartition) -> None:
    """Build `partition` repeatedly from the same index. Only the first run may miss the page cache."""
    index_directory, backup = project.store.cache / "dedup_index", project.store.cache / "index_backup"
    index_directory.mkdir(exist_ok=True)
    shutil.rmtree(backup, ignore_errors=True)
    index_directory.rename(backup)
    runs = []
    for _ in range(REPEAT_COUNT):
        shutil.rmtree(index_directory, ignore_errors=True)
        shutil.copytree(backup, index_directory, copy_function=os.link)
        project.store.delete_partition(partition)
        cost = measure_command([sys.executable, "-c", _MATERIALIZE_SCRIPT, project.root, partition.key])
        runs.append((cost.cpu, *map(float, cost.output.split()[-2:])))
    shutil.rmtree(backup)
    process_seconds, seconds, peak_mb = min(runs)
    print(f"{partition.index + 1:>6}{process_seconds:>15.2f}{seconds:>15.2f}{peak_mb:>9.0f}{runs[0][0]:>17.2f}")


def measure_parts(options: argparse.Namespace, work_directory: Path) -> None:
    project = prepare_parts(options, work_directory)
    print(f"`deduplicated`, {options.parts} parts of {options.part_size:,} documents; each in a process of its own")
    print(f"{'part':>6}{'process CPU s':>15}{'after imports':>15}{'peak MB':>9}{'first run CPU s':>17}")
    for number, partition in enumerate(project.graph.partitions["deduplicated"], 1):
        is_measured = any(0 <= last - number < MEASURED_PART_COUNT for last in (options.parts // 10, options.parts))
        (measure_part if is_measured else materialize_partition)(project, partition)


def measure_sources(options: argparse.Namespace, work_directory: Path) -> None:
    generator, sources = TextGenerator(options.corpus), []
    for index in range(options.sources):
        generator.write(path := work_directory / f"source-{index}.parquet", 30)
        sources.append({"name": path.stem, "path": str(path)})
    print("`ko-edu run` with the builtin judge, on sources of 30 documents")
    costs = []
    for source_count in (options.sources // 10, options.sources):
        root = write_project(work_directory / f"sources-{source_count}", sources[:source_count])
        costs.append(cost := measure_command([*KO_EDU, "-C", root, "run"]))
        print(f"{source_count:>6} sources: {cost.wall:.1f} s, {cost.cpu:.1f} CPU s, {cost.peak_mb:.0f} MB", flush=True)
    print(f"Ten times the sources took {costs[1].cpu / costs[0].cpu:.1f} times the CPU time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="Parquet files whose `text` supplies the words")
    parser.add_argument("--parts", type=int, default=100, help="0 skips this measurement")
    parser.add_argument("--part-size", type=int, default=100_000)
    parser.add_argument("--sources", type=int, default=100, help="0 skips this measurement")
    parser.add_argument("--work-directory", type=Path, help="keeps the parts and their signatures for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        if arguments.parts:
            measure_parts(arguments, arguments.work_directory or Path(temporary_directory))
        if arguments.sources:
            measure_sources(arguments, Path(temporary_directory))
