"""Time whole processes: `score` beside stock fastText on the same whole documents, start-up, memory and training.

python -m benchmarks.classifier_speed --corpus DIRECTORY --labels labels.parquet
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import KO_EDU, measure_command
from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.sources.reading import read_inputs

STOCK_TRAIN = """
import sys, fasttext
fasttext.train_supervised(sys.argv[1], wordNgrams=2, dim=100, epoch=50, lr=0.5, verbose=0).save_model(sys.argv[2])
"""
STOCK_SCORE = """
import sys, fasttext, pyarrow as pa, pyarrow.parquet as pq
model = fasttext.load_model(sys.argv[1])
with pq.ParquetWriter(sys.argv[3], pa.schema([("id", pa.string()), ("score", pa.float64())])) as writer:
    for batch in pq.ParquetFile(sys.argv[2]).iter_batches(4096):
        labels, shares = model.predict([text.replace("\\n", " ") for text in batch["text"].to_pylist()])
        scores = [p[0] if label[0] == "__label__high" else 1 - p[0] for label, p in zip(labels, shares)]
        writer.write_table(pa.table([batch["id"], pa.array(scores, pa.float32())], schema=writer.schema))
"""
SCHEMA = pa.schema([("id", pa.string()), ("text", pa.string())])


def write_documents(path, texts, megabytes):
    """Write random samples of `texts` until they total `megabytes`, and return the MB written."""
    random, byte_count, rows = np.random.default_rng(0), 0, 0
    with pq.ParquetWriter(path, SCHEMA, use_dictionary=False) as writer:
        while byte_count < megabytes * 1e6:
            sample = [texts[row] for row in random.permutation(len(texts))[:5000]]
            writer.write_table(pa.table([[f"doc-{rows + n}" for n in range(len(sample))], sample], schema=SCHEMA))
            byte_count, rows = byte_count + sum(len(text.encode()) for text in sample), rows + len(sample)
    return byte_count / 1e6


def measure_fastest(commands, repeats):
    """Return each command's lowest cost. Runs alternate, so that a change in the machine's speed affects them all."""
    rounds = [{name: measure_command(argv) for name, argv in commands.items()} for _ in range(repeats)]
    return {name: min((costs[name] for costs in rounds), key=lambda cost: cost.cpu) for name in commands}


def benchmark_scoring(texts, options, directory):
    corpus, output, stock = directory / "corpus.parquet", directory / "scores.parquet", directory / "stock.bin"
    megabytes = write_documents(corpus, texts, options.megabytes)
    rows = pq.read_table(options.labels).to_pylist()
    np.random.default_rng(0).shuffle(rows)
    binary_rows = ((row["quality_score"], " ".join(row["text"].split())) for row in rows if row["quality_score"] != 2)
    lines = (f"__label__{'high' if label > 2 else 'low'} {text}\n" for label, text in binary_rows)
    (directory / "stock.txt").write_text("".join(lines), encoding="utf-8")
    measure_command([sys.executable, "-c", STOCK_TRAIN, directory / "stock.txt", stock])
    commands = {
        "stock fastText": [sys.executable, "-c", STOCK_SCORE, stock, corpus, output],
        "ko-edu score": [*KO_EDU, "score", corpus, "-o", output],
    }
    costs = measure_fastest(commands, options.repeats)
    print(
        f"\n| {megabytes:.0f} MB | CPU s | Wall s | MB per CPU s | Times fastText | Peak MB |\n|---" + "|--:" * 5 + "|"
    )
    for name, cost in costs.items():
        ratio = costs["stock fastText"].cpu / cost.cpu
        cells = f"{cost.cpu:.2f} | {cost.wall:.2f} | {megabytes / cost.cpu:.0f} | {ratio:.1f} | {cost.peak_mb:.0f}"
        print(f"| {name} | {cells} |", flush=True)


def benchmark_memory(texts, options, directory):
    corpus, output = directory / "corpus.parquet", directory / "scores.parquet"
    print("\n| MB of text | Peak MB of score | Peak MB of filter --top 0.1 |\n|--:|--:|--:|")
    for factor in (1, 4):
        megabytes = write_documents(corpus, texts, options.megabytes * factor)
        commands = ["score", corpus, "-o", output], ["filter", corpus, "-o", output, "--top", 0.1]
        print(
            f"| {megabytes:.0f} |", *(f"{measure_command([*KO_EDU, *command]).peak_mb:.0f} |" for command in commands)
        )


def benchmark_startup(texts, options, directory):
    sample_path = directory / "sample.parquet"
    pq.write_table(pa.table({"text": texts[:: len(texts) // 100][:100]}), sample_path)
    argv, cache = (
        [*KO_EDU, "score", sample_path, "-o", directory / "scores.parquet"],
        {"NUMBA_CACHE_DIR": os.fspath(directory / "numba")},
    )
    print("\n| 100 documents | Wall s | CPU s |\n|---|--:|--:|")
    for run in ("first run, which compiles", "later run"):
        cost = measure_command(argv, cache)
        print(f"| {run} | {cost.wall:.2f} | {cost.cpu:.2f} |", flush=True)


def benchmark_training(texts, options, directory):
    """Distinct long texts, each several of the corpus joined, labelled by the builtin model with noise added."""
    random, teacher = np.random.default_rng(0), load_classifier()

    def make_table(start, count):
        start_indices, lengths = random.integers(len(texts), size=count), random.geometric(0.3, count)
        documents = [
            f"{start + n} " + "\n".join(texts[first : first + lengths[n]]) for n, first in enumerate(start_indices)
        ]
        labels = np.floor(teacher.score(documents) + random.normal(0, 0.3, count)).clip(0, 4).astype(int)
        return pa.table({"text": documents, "quality_score": labels})

    labelled, characters = directory / "labelled", 0
    labelled.mkdir()
    for start in range(0, options.train_documents, 10_000):
        part = make_table(start, min(10_000, options.train_documents - start))
        pq.write_table(part, labelled / f"{start}.parquet", row_group_size=1000)
        characters += sum(map(len, part["text"].to_pylist()))
    title = f"{options.train_documents:,} documents of {characters / options.train_documents:,.0f} characters"
    print(f"\n| Training on {title} | Wall s | CPU s | Peak MB | Model MB |\n|---" + "|--:" * 4 + "|")
    for kind in options.kinds:
        cost = measure_command([*KO_EDU, "train", labelled, "-o", directory / kind, "--kind", kind])
        size = (directory / kind).stat().st_size / 1e6
        print(f"| {kind} | {cost.wall:.0f} | {cost.cpu:.0f} | {cost.peak_mb:.0f} | {size:.1f} |", flush=True)


PARTS = {
    "scoring": benchmark_scoring,
    "start-up": benchmark_startup,
    "memory": benchmark_memory,
    "training": benchmark_training,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--labels", required=True, help="for stock fastText to learn from")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--megabytes", type=float, default=300)
    parser.add_argument("--repeats", type=int, default=3, help="the fastest run is reported")
    parser.add_argument("--train-documents", type=int, default=500_000)
    parser.add_argument("--kinds", nargs="+", default=["ngram", "fasttext"])
    options = parser.parse_args()
    texts = [text for batch in read_inputs([options.corpus]) for text in batch.documents["text"].to_pylist()]
    for part in options.parts:
        with tempfile.TemporaryDirectory() as directory:
            PARTS[part](texts, options, Path(directory))


if __name__ == "__main__":
    main()
