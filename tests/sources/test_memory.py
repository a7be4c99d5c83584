import subprocess
import sys

import numpy as np
import pytest

from tests.fakes.commoncrawl import make_wet_file, make_wet_record
from tests.sources.file_formats import ENCODERS, encode_tar, write_file

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

# ru_maxrss would start from this process's own peak.
SCRIPT = """
import re, sys
from ko_edu_dagster.sources.reading import read_inputs
count = sum(len(batch.documents) for batch in read_inputs(sys.argv[1:], keep="all"))
print(count, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def make_random_rows(count):
    syllables = np.random.default_rng(0).integers(0xAC00, 0xD7A4, (count, 2000), np.uint16)
    syllables[:, 4::5], syllables[:, -2:] = ord(" "), [ord("다"), ord(".")]
    return [{"id": number, "text": line.tobytes().decode("utf-16-le")} for number, line in enumerate(syllables)]


def write_corpus(directory, name, count):
    if name == "txt":
        for row in make_random_rows(count):
            write_file(directory / f"{row['id']}.txt", row["text"])
    elif name == "tar":
        write_file(directory / "a.tar", encode_tar({"a.jsonl": ENCODERS["a.jsonl"](make_random_rows(count))}))
    elif name == "wet":
        write_file(
            directory / "a.warc.wet.gz",
            make_wet_file([make_wet_record(row["text"]) for row in make_random_rows(count)]),
        )
    else:
        write_file(directory / name, ENCODERS[name](make_random_rows(count)))


@pytest.mark.parametrize(
    "name",
    ["a.parquet", "stream.arrow", "a.jsonl", "a.jsonl.zst", "wrapper.json", "a.csv", "a.xlsx", "wet", "txt", "tar"],
)
def test_ten_times_the_input_takes_no_more_memory(tmp_path, name):
    """From 16 to 160 MB of text. The Parquet file is a single row group."""
    peaks = []
    for count in (3000, 30_000):
        write_corpus(tmp_path / str(count), name, count)
        output = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path / str(count)])
        documents, peak_kb = map(int, output.split())
        assert documents == count
        peaks.append(peak_kb / 1000)
    print(name, peaks)
    assert peaks[1] < peaks[0] + 40
