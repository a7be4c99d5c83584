"""Libraries that could replace parts of `sources/`: what each does with the inputs that the docs promise to read.

pip install ijson json-stream python-calamine chardet
python -m benchmarks.reading_libraries --corpus PARQUET_DIRECTORY

A library's time is for its own call alone; ko-edu's is for the whole read, validation included.
"""

import argparse
import io
import json
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import chardet
import ijson
import json_stream
import orjson
import pyarrow.parquet as pq
import xlsxwriter

from benchmarks.measure import measure_command
from benchmarks.reading import KO_EDU_SCRIPT, write_corpus
from ko_edu_dagster.sources.reading import read_inputs

IRREGULAR_JSON = {
    "NaN": b"[NaN]",
    "a raw tab": b'["a\tb"]',
    "an invalid byte": b'["\xff"]',
    "a lone surrogate": b'["\\ud83d"]',
    "a trailing comma": b"[1,]",
    "a 71-bit integer": b"[%d]" % (2**70 + 1),
}
JSON_PARSERS = {"ijson": lambda stream: ijson.items(stream, "item"), "json-stream": json_stream.load}
JSON_PARSERS["orjson"] = lambda stream: orjson.loads(stream.read())
# The least that an adapter must do to rewrite irregular JSON: tell the inside of a string from the outside.
STRING_OR_CONSTANT = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+")|NaN|-?Infinity')
CALAMINE_SCRIPT = """
import sys, python_calamine
for row in python_calamine.load_workbook(sys.argv[1]).get_sheet_by_index(0).iter_rows():
    pass
"""
PRINT_PEAK_KB = 'print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])'


def print_irregular_json_results() -> None:
    for label, content in IRREGULAR_JSON.items():
        results = {}
        for name, parse_stream in JSON_PARSERS.items():
            try:
                results[name] = list(parse_stream(io.BytesIO(content)))
            except (ijson.JSONError, ValueError, OSError):
                results[name] = "fails"
        print(f"{label:18}{results!a}")


def compare_cpu_time(label: str, path: Path, read_with_library: Callable[[], Iterable[object]]) -> None:
    """Print the CPU seconds of ko-edu on `path` and of `read_with_library`: the best of three alternating runs."""

    def measure_seconds(read: Callable[[], Iterable[object]]) -> float:
        start = time.process_time()
        deque(read(), maxlen=0)
        return time.process_time() - start

    runs = [(measure_seconds(lambda: read_inputs(path)), measure_seconds(read_with_library)) for _ in range(3)]
    own_seconds, library_seconds = map(min, zip(*runs, strict=True))
    print(f"{label:38}ko-edu {own_seconds:.2f} s, library {library_seconds:.2f} s", flush=True)


def parse_with_adapter(path: Path) -> Iterable[object]:
    adapted = STRING_OR_CONSTANT.sub(lambda match: match[1] or "null", path.read_text("utf-8"))
    return ijson.items(io.BytesIO(adapted.encode()), "item")


def compare_workbook_memory(rows: list[dict[str, str]], path: Path) -> None:
    with xlsxwriter.Workbook(path, {"strings_to_urls": False, "strings_to_formulas": False}) as workbook:
        # A cell holds at most 32,767 characters.
        workbook.add_worksheet().write_column(0, 0, ["text", *(row["text"][:30_000] for row in rows)])
    commands = [[sys.executable, "-c", script + PRINT_PEAK_KB, path] for script in (KO_EDU_SCRIPT, CALAMINE_SCRIPT)]
    peaks = [int(measure_command(command).output.split()[-1]) / 1000 for command in commands]
    print(f"xlsx of {len(rows):,} documents: peak MB of ko-edu {peaks[0]:.0f}, calamine {peaks[1]:.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True)
    files = sorted(parser.parse_args().corpus.glob("*.parquet"))
    rows = [row for file in files for row in pq.read_table(file, columns=["id", "text"]).to_pylist()]
    print_irregular_json_results()
    with TemporaryDirectory() as directory:
        write_corpus(rows, lines := Path(directory, "a.jsonl"), "jsonl")
        compare_cpu_time(
            "JSON Lines, orjson", lines, lambda: (orjson.loads(line)["text"].encode() for line in lines.open("rb"))
        )
        (array := Path(directory, "a.json")).write_text(json.dumps(rows[::4], ensure_ascii=False), "utf-8")
        compare_cpu_time("JSON array, ijson", array, lambda: ijson.items(array.open("rb"), "item"))
        compare_cpu_time("JSON array, ijson with an adapter", array, lambda: parse_with_adapter(array))
        (texts := Path(directory, "texts")).mkdir()
        for index, row in enumerate(rows[::30]):
            (texts / f"{index}.md").write_text(row["text"], "utf-8")
        encodings = ["utf-8", "utf-8-sig", "cp949", "utf-16"]
        compare_cpu_time(
            "small text files, chardet",
            texts,
            lambda: (chardet.detect(x.read_bytes(), include_encodings=encodings) for x in texts.iterdir()),
        )
        for step in (10, 1):
            compare_workbook_memory(rows[::step], Path(directory, "a.xlsx"))


if __name__ == "__main__":
    main()
