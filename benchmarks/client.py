"""Measure the judge client: its CPU time, tokenization, cache lookups, canaries, and a paced server's idle time."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from random import Random

import psutil
import requests

from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.audit import run_audit
from ko_edu_dagster.judge.judgement_cache import JUDGEMENT_RECORD, hash_texts, look_up_judgements
from ko_edu_dagster.judge.judgement_log import LogWriter
from ko_edu_dagster.judge.protocols.factory import prepare_protocols
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.judge.tokenizer import load_tokenizer
from ko_edu_dagster.judge.truncation import get_judged_texts, truncate_texts
from ko_edu_dagster.sources.reading import read_inputs
from tests.fakes.judge import serve_fake_judge

# The answer prefixes and partly filled cache blocks of a document's three requests.
READOUT_OVERHEAD_TOKENS = 60


@contextmanager
def start_fake_judge(tokenizer, *options, audit=True):
    """Run the server in another process, so that its CPU time is not counted as the client's."""
    argv = [sys.executable, "-m", "tests.fakes.judge", "--tokenizer", tokenizer, *options]
    with psutil.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            yield JudgeSettings(urls=[url], model="stand-in", tokenizer=tokenizer, audit=audit), process
        finally:
            process.kill()


def measure_cpu_time(action, *arguments):
    started = time.process_time()
    result = action(*arguments)
    return time.process_time() - started, result


def annotate_uncached(settings, directory, judged_texts):
    """Delete the judgements in `directory` but keep its passed audit, which a project pays for only once."""
    for path in directory.rglob("*.log"):
        path.unlink()
    return annotate_texts(settings, directory, judged_texts)


def measure_canary_share(settings, judged_texts):
    """Return an upper bound: each canary counts as if it missed the server's prefix cache."""
    tokenizer = load_tokenizer(settings)
    with serve_fake_judge(settings.tokenizer, record=True) as server, tempfile.TemporaryDirectory() as directory:
        settings = JudgeSettings(**server.config)
        run_audit(settings, Path(directory))
        server.seen.clear()
        annotate_texts(settings, Path(directory), judged_texts)
    first_requests = [request for request in server.seen if request.key == "content_value"]
    lengths = [
        len(encoding) + READOUT_OVERHEAD_TOKENS for encoding in tokenizer.encode([it.document for it in first_requests])
    ]
    return sum(length for length, it in zip(lengths, first_requests, strict=True) if it.is_edge_case) / sum(lengths)


def fetch_server_statistics(settings):
    return requests.get(f"{settings.urls[0]}/stats", timeout=10).json()


def tokenize_texts(settings, judged_texts):
    readout = prepare_protocols(settings, load_rubric(settings)).readout
    for start in range(0, len(judged_texts), 256):
        readout.encode_documents(judged_texts[start : start + 256])


def measure_cache_lookups(count):
    hashes = hash_texts(list(map(str, range(count))))
    judgement = {"mode": "readout", "values": [1, 0, 0], "probabilities": [[0.1234] * 5, [0.1234] * 2, [0.1234] * 2]}
    with tempfile.TemporaryDirectory() as name:
        for start in range(0, count, 4096):
            with LogWriter(Path(name, "judge")) as writer:
                writer.append_records(JUDGEMENT_RECORD, ((key, judgement) for key in hashes[start : start + 4096]))
        for label, queried in (("a shard, first", hashes[:4096]), ("a shard, later", hashes[-4096:]), ("all", hashes)):
            seconds, _ = measure_cpu_time(look_up_judgements, Path(name), "judge", queried)
            print(f"| Look up {label}, among {count:,} | {seconds:.2f} CPU s |")


def main(directory):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True)
    parser.add_argument(
        "--tokenizer", default="ibm-granite/granite-4.0-350m", help="a Hub name or an absolute directory"
    )
    parser.add_argument("--documents", type=int, default=4096)
    parser.add_argument("--paced-documents", type=int, default=400)
    parser.add_argument("--stored", type=int, default=500_000)
    options = parser.parse_args()
    pool = [text for batch in read_inputs([options.corpus]) for text in batch.documents["text"].to_pylist()]
    # The published set's documents average about 1,100 tokens; very short ones would overstate the client's rate.
    pool = [text for text in pool if len(text) >= 300] or pool
    Random(0).shuffle(pool)
    texts = [f"{index} {text}" for index, text in enumerate(islice(cycle(pool), options.documents))]

    print("| Measure | Result |\n|---|--:|")
    with start_fake_judge(options.tokenizer) as (settings, process):
        print(f"| Load the tokenizer | {measure_cpu_time(load_tokenizer, settings)[0]:.1f} CPU s |")
        seconds, truncations = measure_cpu_time(truncate_texts, settings, texts)
        tokens, judged_texts = sum(truncations["token_count"].to_pylist()), get_judged_texts(texts, truncations)
        mean_tokens, rate = tokens / len(texts), tokens / seconds / 1e6
        print(f"| Truncation, at {mean_tokens:,.0f} tokens a document | {rate:.2f}M tokens per CPU s |")
        generate_settings = settings.model_copy(update={"mode": "generate"})
        for warm_up_settings in (settings, generate_settings):
            annotate_uncached(warm_up_settings, directory, judged_texts[:50])
        tokenising, _ = measure_cpu_time(tokenize_texts, settings, judged_texts)
        server_seconds = sum(process.cpu_times()[:2])
        seconds, readout_result = measure_cpu_time(annotate_uncached, settings, directory, judged_texts)
        server_seconds = sum(process.cpu_times()[:2]) - server_seconds
        print(f"| Readout, tokenising aside | {len(judged_texts) / (seconds - tokenising):,.0f} documents per CPU s |")
        print(f"| Readout, with tokenising | {len(judged_texts) / seconds:,.0f} documents per CPU s |")
        print(f"| Output tokens a document in readout | {readout_result.stats.output_tokens / len(judged_texts):.2f} |")
        print(f"| The fake server itself | {3 * len(judged_texts) / server_seconds:,.0f} requests per CPU s |")
        seconds, generated = measure_cpu_time(annotate_uncached, generate_settings, directory, judged_texts)
        print(f"| Generate | {len(judged_texts) / seconds:,.0f} documents per CPU s |")
        equal = readout_result.table["quality_score"].to_numpy() == generated.table["quality_score"].to_numpy()
        print(f"| Equal scores in the two modes | {equal.mean():.1%} |")
        print(f"| Canaries' share of the computed tokens | {measure_canary_share(settings, judged_texts):.2%} |")
    if options.paced_documents:
        with start_fake_judge(options.tokenizer, "--pace", audit=False) as (settings, _):
            annotate_uncached(settings, directory, judged_texts[: options.paced_documents])
            stats = fetch_server_statistics(settings)
        total = stats["busy_seconds"] + stats["idle_seconds"]
        print(f"| Idle share of a server paced like a 5090, over {total:.0f} s | {stats['idle_seconds'] / total:.2%} |")
    if options.stored:
        measure_cache_lookups(options.stored)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
