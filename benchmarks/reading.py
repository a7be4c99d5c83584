"""Reading each format, beside `datasets` streaming and datatrove: speed, memory, and whether the text is identical.

python -m benchmarks.reading --corpus PARQUET_DIRECTORY [--copies 4] [--peer-python ENV_WITH_DATATROVE/bin/python]
python -m benchmarks.reading --corpus PARQUET_DIRECTORY --file-counts 5000 50000 [--peer-file-limit 5000]
"""

import argparse
import csv
import gzip
import json
import sys
import zlib
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import measure_command

# Each script prints a checksum of all the text, the least that any consumer does with it.
KO_EDU_SCRIPT = """
import sys, zlib
from ko_edu_dagster.sources.reading import read_inputs
checksum = 0
for batch in read_inputs(sys.argv[1:2]):
    for chunk in batch.documents["text"].chunks:
        offsets = memoryview(chunk.buffers()[1]).cast("q")[chunk.offset :]
        checksum = zlib.crc32(memoryview(chunk.buffers()[2])[offsets[0] : offsets[len(chunk)]], checksum)
print(checksum)
"""
DATASETS_SCRIPT = """
import sys, zlib, datasets
checksum = 0
for batch in datasets.load_dataset(sys.argv[2], data_files=sys.argv[1], split="train", streaming=True).iter(1000):
    checksum = zlib.crc32("".join(batch["text"]).encode(), checksum)
print(checksum)
"""
DATATROVE_SCRIPT = """
import csv, os, sys, zlib
from datatrove.pipeline import readers
csv.field_size_limit(1 << 30)
reader = {"parquet": "ParquetReader", "json": "JsonlReader", "csv": "CSVReader", "arrow": "IpcReader"}[sys.argv[2]]
options = {"stream": True} if sys.argv[2] == "arrow" else {}
directory, name = os.path.split(sys.argv[1])
checksum = 0
for document in getattr(readers, reader)(directory, glob_pattern=name + "*", **options)():
    checksum = zlib.crc32(document.text.encode(), checksum)
print(checksum)
"""
BUILDERS = {"parquet": "parquet", "arrow": "arrow", "jsonl": "json", "jsonl.gz": "json", "json": "json", "csv": "csv"}
"""The `datasets` builder for each file extension."""

Tools = dict[str, tuple[str, str]]
"""A Python executable and a script, by tool name."""


def write_corpus(rows: list[dict[str, str]], path: Path, extension: str) -> None:
    if extension == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, compression="zstd")
    elif extension == "arrow":
        with pa.ipc.new_stream(path, (table := pa.Table.from_pylist(rows)).schema) as stream:
            stream.write_table(table, 1000)
    else:
        with gzip.open(path, "wt", 1, "utf-8") if path.suffix == ".gz" else path.open("w", encoding="utf-8") as file:
            if extension == "csv":
                csv.writer(file).writerows([list(rows[0]), *(row.values() for row in rows)])
            elif extension == "json":
                json.dump(rows, file, ensure_ascii=False)
            else:
                file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def compare_tools(label: str, tools: Tools, path: Path, builder: str, rows: list[dict[str, str]]) -> None:
    """Print the cost of each of `tools` for reading `path`, which holds `rows`."""
    content = "".join(row["text"] for row in rows).encode()
    for tool, (python, script) in tools.items():
        with TemporaryDirectory() as cache:
            environment = {"HF_HOME": cache, "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
            cost = measure_command([python, "-c", script, path, builder], environment)
        is_identical = "yes" if str(zlib.crc32(content)) in cost.output.split() else "NO"
        speed = len(content) / 1e6 / cost.cpu
        print(f"{label:14}{tool:11}{cost.cpu:7.2f}{speed:10.1f}{cost.peak_mb:9.0f}  {is_identical}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--copies", type=int, default=4, help="how many times the corpus is repeated in each file")
    parser.add_argument("--formats", nargs="+", choices=BUILDERS, default=list(BUILDERS))
    parser.add_argument("--file-counts", nargs="+", type=int, help="instead, read this many one-document JSON files")
    parser.add_argument("--peer-file-limit", type=int, default=sys.maxsize, help="skip `datasets` above this count")
    parser.add_argument("--peer-python", help="a Python that has datatrove")
    options = parser.parse_args()

    files = sorted(options.corpus.glob("*.parquet"))
    rows = [row for file in files for row in pq.read_table(file, columns=["id", "text"]).to_pylist()]
    # CSV cannot tell a document's own line ends from the file's.
    rows = [row | {"text": row["text"].replace("\r\n", "\n").replace("\r", "\n")} for row in rows]
    tools = {"ko-edu": (sys.executable, KO_EDU_SCRIPT), "datasets": (sys.executable, DATASETS_SCRIPT)}
    print(f"Whole processes\n{'input':14}{'tool':11}{'CPU s':>7}{'MB/CPU s':>10}{'peak MB':>9}  same text")
    for file_count in options.file_counts or ():
        # Every count has the same mix of short and long documents.
        sample = list(islice(cycle(rows[:: len(rows) // 1000 + 1]), file_count))
        with TemporaryDirectory() as directory:
            for index, row in enumerate(sample):
                Path(directory, f"{index:07}.json").write_text(json.dumps(row, ensure_ascii=False, indent=2), "utf-8")
            selected_tools = tools if file_count <= options.peer_file_limit else {"ko-edu": tools["ko-edu"]}
            compare_tools(f"{file_count:,} files", selected_tools, Path(directory, "*.json"), "json", sample)
    for extension in () if options.file_counts else options.formats:
        has_datatrove = options.peer_python and extension != "json"
        selected_tools = tools | ({"datatrove": (options.peer_python, DATATROVE_SCRIPT)} if has_datatrove else {})
        with TemporaryDirectory() as directory:
            write_corpus(rows * options.copies, path := Path(directory, f"corpus.{extension}"), extension)
            compare_tools(extension, selected_tools, path, BUILDERS[extension], rows * options.copies)


if __name__ == "__main__":
    main()
