"""Compare the original protocol (free generation) with readout, on one engine.

With no options it starts the production model on this machine's GPU. The documents follow the lengths of
Ko-Edu-Annotation-500K, and the engine's prefix cache is emptied before each protocol.
"""

import argparse
import asyncio
import random
import shlex
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

import numpy as np

import ko_edu_dagster
from ko_edu_dagster.cli.console import enable_console_logging
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.client.endpoint_factory import check_judge, make_endpoint_factory
from ko_edu_dagster.judge.client.http_client import HttpClient
from ko_edu_dagster.judge.judgement import DocumentError, build_annotation_table
from ko_edu_dagster.judge.protocols import generate
from ko_edu_dagster.judge.protocols.factory import prepare_protocols
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.score_comparison import compare_scores
from ko_edu_dagster.judge.settings import DEFAULT_MODEL, JudgeSettings
from ko_edu_dagster.judge.truncation import truncate_texts
from ko_edu_dagster.sources.reading import read_source
from ko_edu_dagster.sources.source import Source
from tests.fakes.vllm_cpu import GRANITE, get_cpu_engine_settings, read_counters

JOB_DOCUMENT_COUNT = 504_096
# From the data set's card: the number of documents under each token count.
SHORTER_THAN = {32: 0, 512: 213_674, 1024: 350_068, 2048: 448_910}
# The original answer takes 34-49 tokens. The limit keeps a verbose model from inflating readout's advantage.
ANSWER_TOKENS = 64
# More than the engine runs at once, so that the original protocol saturates it.
ORIGINAL_CONCURRENCY = 128
DEMO = Path(ko_edu_dagster.__file__).parent / "project" / "presets" / "demo"


def read_texts(path, take=None):
    batches = read_source(Source(str(path), take=take))
    return [text for batch in batches for text in batch.documents["text"].to_pylist()]


def sample_documents(settings, corpus, count):
    """Return distinct texts, truncated to the window, with the original job's lengths scaled to that window."""
    rng = random.Random(0)
    shares = np.array(list(SHORTER_THAN.values())) / JOB_DOCUMENT_COUNT
    lengths = np.interp((np.arange(count) + 0.5) / count, shares, list(SHORTER_THAN)) * settings.document_tokens / 2048
    rng.shuffle(lengths)
    if corpus:
        pool = read_texts(corpus, take=20 * count)
    else:
        # The demo's documents are few and short. A number in front keeps two joined texts from sharing a cache block.
        demo = read_texts(DEMO / "*.jsonl")
        pool = [f"{n}. " + "\n\n".join(rng.sample(demo, rng.randint(1, 8))) for n in range(10 * count)]
    truncations = truncate_texts(settings, pool).to_pydict()
    token_counts = {
        text[:end]: min(tokens, settings.document_tokens)
        for text, tokens, end in zip(pool, truncations["token_count"], truncations["judged_chars"], strict=True)
    }
    if len(token_counts) < count:
        raise KoEduError(
            f"{corpus} has {len(token_counts):,} distinct documents, and {count:,} are needed. Lower --documents."
        )
    texts, unused, sample = list(token_counts), np.array(list(token_counts.values()), float), {}
    for length in lengths:
        nearest = int(np.abs(unused - length).argmin())
        sample[texts[nearest]], unused[nearest] = token_counts[texts[nearest]], np.inf
    return sample


async def post_all(endpoint, path, bodies):
    client, semaphore = HttpClient(endpoint, None, timeout=3600), asyncio.Semaphore(ORIGINAL_CONCURRENCY)

    async def post(body):
        async with semaphore:
            return await client.request_json(path, body)

    try:
        return await asyncio.gather(*map(post, bodies))
    finally:
        await client.close()


def annotate_with_free_generation(settings, endpoint, texts):
    rubric = load_rubric(settings)
    protocol = prepare_protocols(settings, rubric).generate
    no_schema = protocol.list_dialects(is_vllm=True)[-1]
    # Cache the rubric first, as readout does.
    asyncio.run(post_all(endpoint, generate.PATH, [protocol.build_request(no_schema, "", max_tokens=1)]))
    bodies = (protocol.build_request(no_schema, text, max_tokens=ANSWER_TOKENS) for text in texts)
    outcomes = []
    for reply in asyncio.run(post_all(endpoint, generate.PATH, bodies)):
        try:
            outcomes.append(generate.parse_reply(rubric, reply))
        except DocumentError as error:
            outcomes.append(str(error))
    return build_annotation_table(rubric, settings.model_name, outcomes)


def annotate_with_readout(settings, endpoint, texts):
    with tempfile.TemporaryDirectory() as directory:
        return annotate_texts(settings, Path(directory), texts, connect=lambda: nullcontext([endpoint])).table


def measure_protocol(protocol, settings, endpoint, warm_up, texts):
    """Return the labels and the measurements. `warm_up` caches the rubric and compiles kernels beforehand."""
    if asyncio.run(post_all(endpoint, "/reset_prefix_cache", [b"{}"])) != [{"success": True}]:
        raise KoEduError("The engine did not empty its prefix cache. Run `ko-edu engine stop`, and try again.")
    protocol(settings, endpoint, warm_up)
    before, started = asdict(read_counters(endpoint)), time.perf_counter()
    table = protocol(settings, endpoint, texts)
    seconds = time.perf_counter() - started
    used = {name: (value - before[name]) / len(texts) for name, value in asdict(read_counters(endpoint)).items()}
    return table, {
        "documents a second": len(texts) / seconds,
        "prompt tokens a document": used["prompt_tokens"],
        "  computed, not cached": used["prompt_tokens"] - used["cached_tokens"],
        "output tokens a document": used["output_tokens"],
        "engine steps a document": used["steps"],
        "preemptions a document": used["preemptions"],
        "documents without a label": table["quality_score"].null_count,
        "documents labelled by generate": table["judge_mode"].to_pylist().count("generate"),
        f"hours for {JOB_DOCUMENT_COUNT:,} documents": JOB_DOCUMENT_COUNT * seconds / len(texts) / 3600,
    }


def format_agreement(settings, first, second):
    scores = first["quality_score"].to_pylist(), second["quality_score"].to_pylist()
    statistics = compare_scores("original", scores[0], "readout", scores[1], load_rubric(settings).scale)
    figures = [
        f"{name} {'undefined' if statistics[name] is None else format(statistics[name], '.2f')}"
        for name in ("equal", "spearman", "weighted_kappa")
    ]
    return f"{', '.join(figures)}, on {statistics['documents']:,} documents"


def main(options):
    args = shlex.split(options.vllm_args)
    engine = get_cpu_engine_settings(*args) if options.cpu else {"args": args}
    settings = JudgeSettings(
        model=options.model or (GRANITE if options.cpu else DEFAULT_MODEL),
        prompt=options.prompt,
        document_tokens=options.document_tokens,
        concurrency=options.concurrency,
        max_failed_share=1,
        audit=False,
        timeout_seconds=3600,
        # Development mode opens /reset_prefix_cache.
        engine=engine | {"idle_seconds": 0, "env": {"VLLM_SERVER_DEV_MODE": "1"}},
    ).resolve_paths(Path.cwd())
    check_judge(settings)
    warm_ups = max(1, options.documents // 16)
    lengths = sample_documents(settings, options.corpus, warm_ups + options.documents)
    warm_up, texts = list(lengths)[:warm_ups], list(lengths)[warm_ups:]
    with make_endpoint_factory(settings)() as (endpoint,):
        old_labels, old = measure_protocol(annotate_with_free_generation, settings, endpoint, warm_up, texts)
        new_labels, new = measure_protocol(annotate_with_readout, settings, endpoint, warm_up, texts)

    mean = np.mean([lengths[text] for text in texts])
    print(f"\n{settings.model_name} on the {'CPU' if options.cpu else 'GPU'}")
    print(f"{len(texts):,} documents of {mean:,.0f} tokens on average, from {options.corpus or 'the demo'}")
    print(f"{'':32}{'original':>12}{'readout':>12}")
    for name in old:
        print(
            f"{name:32}" + "".join(f"{x:12,}" if isinstance(x, int) else f"{x:12,.2f}" for x in (old[name], new[name]))
        )
    print(f"Readout is {new['documents a second'] / old['documents a second']:.2f} times as fast.")
    print(f"Label agreement: {format_agreement(settings, old_labels, new_labels)}.")
    for name, labels in {"original": old_labels, "readout": new_labels}.items():
        for reason, count in Counter(labels["error"].drop_null().to_pylist()).most_common(3):
            print(f"Without a label in {name}: {count:,} x {reason}.")
    if options.cpu or options.document_tokens != 2048:
        print("The hours hold for this engine and these lengths only.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", help="a file, directory or glob; default: texts joined from the demo's documents")
    parser.add_argument("--documents", type=int, default=1000)
    parser.add_argument("--document-tokens", type=int, default=2048)
    parser.add_argument("--model")
    parser.add_argument("--prompt", help="a file with other wording for the rubric, such as the original's")
    parser.add_argument("--concurrency", type=int, help="documents in flight in readout")
    parser.add_argument("--cpu", action="store_true", help="Granite 350M on the vLLM that .ci/install-vllm-cpu builds")
    parser.add_argument("--vllm-args", default="", help="write them as --vllm-args='--max-num-seqs 32'")
    enable_console_logging()
    try:
        main(parser.parse_args())
    except KoEduError as error:
        raise SystemExit(f"Error: {error}") from None
