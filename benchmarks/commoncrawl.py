"""Reading WET files beside fastwarc's bare iteration, and what stripping menus and masking cost and keep.

    python -m benchmarks.commoncrawl --corpus PARQUET_DIRECTORY [--pages 20000] [--files 4]

The WET file is built like a real one: 0.7% Korean pages (from the corpus, inside a menu and a footer), 2.8% without
a language, and the rest about 7 KB of Latin text each. Times are CPU seconds of the work alone, the best of a few.
"""

import argparse
import gzip
import io
import multiprocessing
import random
import string
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from fastwarc.warc import ArchiveIterator

from ko_edu_dagster.sources.commoncrawl.boilerplate import extract_prose
from ko_edu_dagster.sources.commoncrawl.dumps import read_dump
from ko_edu_dagster.sources.commoncrawl.wet import read_pages
from ko_edu_dagster.sources.pii import mask_personal_data
from ko_edu_dagster.sources.source import Source
from tests.fakes.commoncrawl import FOOTER, MENU, make_wet_file, make_wet_record, serve_common_crawl

DUMP = "CC-MAIN-2026-17"


def build_wet_file(texts: list[str], count: int) -> bytes:
    generator = random.Random(0)
    words = ["".join(generator.choices(string.ascii_lowercase, k=generator.randint(2, 9))) for _ in range(5000)]
    lines = [" ".join(generator.choices(words, k=generator.randint(1, 20))) for _ in range(20_000)]

    def make_page(number: int) -> bytes:
        url, draw = f"https://example.com/{number}", generator.random()
        if draw < 0.007:
            return make_wet_record("\n".join([MENU, *generator.sample(texts, 3), FOOTER]), url)
        return make_wet_record("\n".join(generator.choices(lines, k=100)), url, None if draw < 0.035 else "eng")

    return make_wet_file(map(make_page, range(count)))


def serve_dump(content: bytes, files: int, address: multiprocessing.Queue) -> None:
    """Run in a separate process, so that its CPU time is not counted."""
    with serve_common_crawl() as crawl:
        paths = [f"crawl-data/{DUMP}/segments/{n}/wet/{n}.warc.wet.gz" for n in range(files)]
        crawl.files = dict.fromkeys(paths, content)
        crawl.files[f"crawl-data/{DUMP}/wet.paths.gz"] = gzip.compress("\n".join(paths).encode())
        address.put(crawl.url)
        time.sleep(3600)


def measure_cpu_time(work: Callable[[], int], repeats: int) -> tuple[float, int]:
    times = []
    for _ in range(repeats):
        started = time.process_time()
        count = work()
        times.append(time.process_time() - started)
    return min(times), count


def compare_readers(content: bytes, files: int, repeats: int) -> None:
    context = multiprocessing.get_context("spawn")
    address = context.Queue()
    server = context.Process(target=serve_dump, args=(content, files, address), daemon=True)
    server.start()
    source = Source(f"cc://{DUMP}", base_url=address.get())
    readers = {
        "fastwarc, bare iteration": lambda: sum(
            1 for _ in range(files) for _ in ArchiveIterator(io.BytesIO(content), parse_http=False)
        ),
        "ko-edu, from memory": lambda: sum(1 for _ in range(files) for _ in read_pages(io.BytesIO(content))),
        "ko-edu, over HTTP": lambda: sum(len(batch.documents) for batch in read_dump(source)),
    }
    print(f"{files} files of {len(content) / 1e6:.0f} MB\n{'':26}{'CPU s':>7}{'MB/s':>7}{'of bare':>9}{'records':>9}")
    bare = None
    for name, reader in readers.items():
        seconds, count = measure_cpu_time(reader, repeats)
        bare = bare or seconds
        print(f"{name:26}{seconds:7.2f}{files * len(content) / 1e6 / seconds:7.0f}{bare / seconds:9.0%}{count:9,}")
    server.terminate()


def report_cleaning(corpus: dict[str, list[str]], repeats: int) -> None:
    boilerplate = set(f"{MENU}\n{FOOTER}".split("\n"))
    print(f"\n{'genre':12}{'own text kept':>15}{'menu lines left':>17}")
    for genre, texts in corpus.items():
        kept = [line for text in texts for line in extract_prose(f"{MENU}\n{text}\n{FOOTER}").split("\n")]
        content_length = sum(len(line.strip()) for text in texts for line in text.split("\n"))
        residue = sum(line in boilerplate for line in kept) / (len(boilerplate) * len(texts))
        kept_length = sum(len(line) for line in kept if line not in boilerplate)
        print(f"{genre:12}{kept_length / content_length:15.1%}{residue:17.1%}")
    all_texts = [text for texts in corpus.values() for text in texts]
    print()
    for name, suffix in (("as it is", ""), ("with contacts in every text", " 문의 02-123-4567, a@example.com")):
        array = pa.array([text + suffix for text in all_texts], pa.large_string())
        seconds, _ = measure_cpu_time(lambda array=array: len(mask_personal_data(array)), repeats)
        print(f"masking the corpus {name}: {array.nbytes / 1e6 / seconds:.0f} MB per CPU second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--pages", type=int, default=20_000, help="in the WET file")
    parser.add_argument("--files", type=int, default=4, help="copies of it in the dump")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    files = sorted(options.corpus.glob("*.parquet")) or [options.corpus]
    corpus = {file.stem: pq.read_table(file, columns=["text"])["text"].to_pylist() for file in files}
    content = build_wet_file([text for texts in corpus.values() for text in texts], options.pages)
    compare_readers(content, options.files, options.repeats)
    report_cleaning(corpus, options.repeats)


if __name__ == "__main__":
    main()
