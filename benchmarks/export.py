"""`ko-edu export` beside datatrove's `DocumentTokenizer`: speed, equality of ids, memory, and shares of a mixture."""

import argparse
import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import KO_EDU, ProcessCost, measure_command
from ko_edu_dagster.export.tokenizer import find_vocabulary_file, load_export_tokenizer

PEER_SCRIPT = Path(__file__).with_name("export_datatrove.py")


def count_documents(directory: Path, token_bytes: int) -> Counter[bytes]:
    """Return how often each sequence of ids occurs in the `.ds` files of `directory`."""
    counts: Counter[bytes] = Counter()
    for path in directory.glob("*.ds"):
        ends = np.fromfile(f"{path}.index", "<u8").astype(np.int64)
        counts.update(ids.tobytes() for ids in np.split(np.fromfile(path, f"<u{token_bytes}"), ends[:-1]))
    return counts


def write_variants(paths: list[Path], directory: Path, copy_count: int) -> None:
    """Write `copy_count` copies of a corpus, each with its Hangul syllables rotated, so that it has other words."""
    directory.mkdir()
    for copy in range(copy_count):
        rotation = {0xAC00 + index: 0xAC00 + (index + 28 * copy) % 11172 for index in range(11172)}
        for path in paths:
            table = pq.read_table(path)
            texts = pa.array([text.translate(rotation) for text in table["text"].to_pylist()], table["text"].type)
            table = table.set_column(table.column_names.index("text"), "text", texts)
            rows_per_group = pq.read_metadata(path).row_group(0).num_rows
            pq.write_table(table, directory / f"{copy}-{path.name}", row_group_size=rows_per_group)


def main(options: argparse.Namespace, work: Path) -> None:
    paths = sorted(options.corpus.glob("*.parquet"))
    megabytes = sum(len(text.as_py().encode()) for path in paths for text in pq.read_table(path)["text"]) / 1e6
    tokenizer_path, output = find_vocabulary_file(options.tokenizer), work / "output"
    tokenizer = load_export_tokenizer(str(tokenizer_path))

    def run_export(*arguments: object) -> ProcessCost:
        shutil.rmtree(output, ignore_errors=True)
        return measure_command([*KO_EDU, "export", *arguments, "-o", output, "--tokenizer", tokenizer_path])

    def print_cost(name: str, cost: ProcessCost, size: float = megabytes) -> None:
        print(f"{name:<32}{cost.wall:>8.1f}{cost.cpu:>8.1f}{size / cost.cpu:>10.1f}{cost.peak_mb:>9.0f}", flush=True)

    print(f"{megabytes:.1f} MB of text\n{'':<32}{'wall s':>8}{'CPU s':>8}{'MB/CPU s':>10}{'peak MB':>9}")
    for output_format in ("jsonl", "parquet", "megatron", "nanotron"):
        cost = run_export(options.corpus, "--output-format", output_format)
        print_cost(f"ko-edu, {output_format}", cost)
    if options.peer_python:
        peer_output = work / "peer"
        peer = measure_command(
            [options.peer_python, PEER_SCRIPT, options.corpus, peer_output, tokenizer_path, tokenizer.eos_token]
        )
        print_cost("datatrove", peer)
        ours, theirs = (count_documents(path, tokenizer.token_bytes) for path in (output, peer_output))
        print(f"ko-edu is {peer.cpu / cost.cpu:.1f} times as fast per CPU second")
        print(f"{(ours & theirs).total():,} of {ours.total():,} documents have the ids that datatrove wrote")

    write_variants(paths, work / "larger", options.copies)
    cost = run_export(work / "larger", "--output-format", "nanotron")
    print_cost(f"ko-edu, {options.copies} times the input", cost, megabytes * options.copies)

    weights = {path.stem: index % 3 + 1 for index, path in enumerate(paths)}
    weight_options = [f"--weight={name}={weight}" for name, weight in weights.items()]
    run_export(*paths, *weight_options, "--tokens", options.tokens, "--max-epochs", 4)
    manifest = json.loads((output / "manifest.json").read_bytes())
    error = max(abs(source["share"] / source["target_share"] - 1) for source in manifest["sources"].values())
    print(f"{manifest['tokens']:,} of {options.tokens:,} tokens; the worst share is {error:.2%} off its weight")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="a directory of Parquet files with id and text")
    parser.add_argument("--tokenizer", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--copies", type=int, default=10, help="the size of the larger input")
    parser.add_argument("--tokens", type=int, default=5_000_000, help="the budget of the mixture")
    parser.add_argument("--peer-python", type=Path, help="a Python with datatrove, tokenizers and pyarrow")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
