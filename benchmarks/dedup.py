"""`ko-edu dedup` beside datatrove: speed on a corpus and on generated text, precision, and recall on planted pairs."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.dedup_pairs import compute_jaccard, format_recall_table, plant_pairs
from benchmarks.measure import KO_EDU, ProcessCost, measure_command
from benchmarks.synthetic import TextGenerator

PEER_PACKAGES = ["datatrove==0.10.1", "kiwipiepy<0.22", "xxhash<4", "pyarrow", "regex", "tokenizers", "orjson", "spacy"]
PEER_SCRIPT = Path(__file__).with_name("dedup_datatrove.py")
DEDUP_COMMAND = [*KO_EDU, "dedup"]
GENERATED_BYTES_PER_DOCUMENT = 4100


def build_peer_environment(directory: Path) -> Path:
    """Install datatrove in a virtual environment at `directory`, and return its interpreter."""
    uv = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")
    if not uv:
        raise SystemExit("Install uv, or pass --peer-python or --no-peer.")
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, directory], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--compile-bytecode", "-p", directory, *PEER_PACKAGES], check=True)
    return directory / "bin" / "python"


def write_corpus(table: pa.Table, parent: Path) -> Path:
    """Write `table` to a new directory under `parent`, and return that directory."""
    directory = Path(tempfile.mkdtemp(dir=parent))
    ids = table["id"].cast(pa.string())  # datatrove's writer fails on the integer id 0.
    pq.write_table(pa.table({"id": ids, "text": table["text"]}), directory / "documents.parquet")
    return directory


def count_megabytes(table: pa.Table) -> float:
    return pc.sum(pc.binary_length(table["text"])).as_py() / 1e6


def run_tool(command: Sequence[object], corpus: Path, output: Path, **env: str) -> tuple[ProcessCost, set[str]]:
    """Return the cost of `COMMAND CORPUS -o OUTPUT`, and the ids that it kept."""
    shutil.rmtree(output, ignore_errors=True)
    cost = measure_command([*command, corpus, "-o", output], env)
    files = output.glob("*kept.parquet")
    return cost, {str(value) for file in files for value in pq.read_table(file, columns=["id"])["id"].to_pylist()}


def print_cost(name: str, cost: ProcessCost, table: pa.Table, kept_ids: set[str]) -> None:
    speed, dropped_count = count_megabytes(table) / cost.cpu, len(table) - len(kept_ids)
    print(f"{name:<22}{cost.wall:>8.2f}{cost.cpu:>8.2f}{speed:>10.2f}{cost.peak_mb:>9.0f}{dropped_count:>9,}")


def compare_speed(
    corpus: Path, peer_command: Sequence[object], peer_stride: int, repeat_count: int, work_directory: Path
) -> pa.Table:
    """Time ko-edu on `corpus` and datatrove on every `peer_stride`th document. Return the documents."""
    table = pa.concat_tables(pq.read_table(file, columns=["id", "text"]) for file in sorted(corpus.glob("*.parquet")))
    print(f"\n{len(table):,} documents, {count_megabytes(table):.1f} MB of text")
    print(f"{'':<22}{'wall s':>8}{'CPU s':>8}{'MB/CPU s':>10}{'peak MB':>9}{'dropped':>9}")
    runs = [run_tool(DEDUP_COMMAND, corpus, work_directory / "output") for _ in range(repeat_count)]
    cost, kept_ids = min(runs, key=lambda run: run[0].cpu)
    print_cost("ko-edu", cost, table, kept_ids)
    if peer_command:
        sample, peer_output = table[::peer_stride], work_directory / "peer-output"
        peer_cost, kept_ids = run_tool(peer_command, write_corpus(sample, work_directory), peer_output)
        print_cost(f"datatrove, 1 in {peer_stride}", peer_cost, sample, kept_ids)
        peer_seconds = peer_cost.cpu
        if peer_stride > 1:
            start_up = run_tool(peer_command, write_corpus(table[:1], work_directory), peer_output)[0].cpu
            peer_seconds = start_up + (peer_seconds - start_up) * count_megabytes(table) / count_megabytes(sample)
            print(f"datatrove projected to all documents, with its start-up counted once: {peer_seconds:.0f} CPU s")
        print(f"ko-edu handles {peer_seconds / cost.cpu:.1f} times datatrove's bytes per CPU second")
    return table


def print_precision(corpus: pa.Table, dropped: pa.Table) -> None:
    texts = dict(zip(corpus["id"].to_pylist(), corpus["text"].to_pylist(), strict=True))
    pairs = dict(zip(dropped["id"].to_pylist(), dropped["duplicate_of"].to_pylist(), strict=True))
    chained_count = sum(match_id in pairs for match_id in pairs.values())
    jaccards = [compute_jaccard(texts[dropped_id], texts[match_id]) for dropped_id, match_id in pairs.items()]
    print(
        f"Of {len(pairs):,} dropped documents, {chained_count:,} name a dropped one, and "
        f"{sum(jaccard < 0.5 for jaccard in jaccards):,} have an exact Jaccard under 0.5 with their match "
        f"(minimum {min(jaccards, default=1):.2f})"
    )


def run_benchmark(options: argparse.Namespace, work_directory: Path) -> None:
    peer_command = []
    if not options.no_peer:
        peer_command = [options.peer_python or build_peer_environment(work_directory / "peer"), PEER_SCRIPT]
    output = work_directory / "output"
    corpus = compare_speed(options.corpus, peer_command, options.peer_every, options.repeat, work_directory)
    print_precision(corpus, pq.read_table(output / "dropped.parquet"))

    small = write_corpus(corpus[:: max(len(corpus) // 100, 1)][:100], work_directory)
    cold, _ = run_tool(DEDUP_COMMAND, small, output, NUMBA_CACHE_DIR=str(work_directory / "empty-kernel-cache"))
    warm = min((run_tool(DEDUP_COMMAND, small, output)[0] for _ in range(3)), key=lambda cost: cost.cpu)
    print(f"100 documents: {warm.cpu:.2f} CPU s; {cold.cpu:.1f} with an empty kernel cache")

    if options.gigabytes:
        (generated := work_directory / "generated").mkdir()
        document_count = round(options.gigabytes * 1e9 / GENERATED_BYTES_PER_DOCUMENT)
        TextGenerator(options.corpus).write(generated / "documents.parquet", document_count)
        compare_speed(generated, peer_command, max(round(options.gigabytes * 100), 1), 1, work_directory)

    if options.pairs:
        planted = plant_pairs(corpus["text"].to_pylist(), options.pairs)
        directory = write_corpus(planted, work_directory)
        tools = {"ko-edu": DEDUP_COMMAND, "folded": [*DEDUP_COMMAND, "--fold-numbers"], "datatrove": peer_command}
        kept_ids = {name: run_tool(command, directory, output)[1] for name, command in tools.items() if command}
        print("\nRecall on planted copies, by exact Jaccard over in-context MeCab 5-grams with numbers folded")
        print(*format_recall_table(planted, kept_ids), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="a directory of Parquet files with id and text")
    parser.add_argument("--pairs", type=int, default=8000, help="pairs to plant")
    parser.add_argument("--repeat", type=int, default=3, help="runs of ko-edu, of which the fastest counts")
    parser.add_argument(
        "--gigabytes", type=float, default=1, help="generated text, of which datatrove gets 10 MB; 0 skips it"
    )
    parser.add_argument(
        "--peer-python", type=Path, help=f"a Python with {' '.join(PEER_PACKAGES)}; default: built with uv"
    )
    parser.add_argument("--peer-every", type=int, default=1, metavar="N", help="time datatrove on every Nth document")
    parser.add_argument("--no-peer", action="store_true")
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmark(parser.parse_args(), Path(temporary_directory))
