"""Measure the cost of readout with vLLM's own `/metrics`."""

from contextlib import nullcontext
from dataclasses import dataclass

from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.client.endpoint_factory import make_endpoint_factory
from ko_edu_dagster.judge.protocols.factory import prepare_protocols
from ko_edu_dagster.judge.rubric import load_rubric
from tests.fakes.vllm_cpu import read_counters


@dataclass
class ReadoutCost:
    output_tokens_per_document: float
    cached_rubric_share: float
    computed_token_ratio: float
    """Prompt tokens that were computed, including the rubric's, divided by the documents' own tokens."""
    preemptions: int


def measure_readout_cost(settings, cache_directory, texts):
    with make_endpoint_factory(settings)() as (endpoint,):
        before = read_counters(endpoint)
        table = annotate_texts(settings, cache_directory, texts, connect=lambda: nullcontext([endpoint])).table
        after = read_counters(endpoint)
    assert table["judge_mode"].to_pylist() == ["readout"] * len(texts)

    readout = prepare_protocols(settings, load_rubric(settings)).readout
    # Each shard sends one request for the rubric alone, which has one output token.
    output_tokens = after.output_tokens - before.output_tokens - 1
    computed_tokens = (after.prompt_tokens - before.prompt_tokens) - (after.cached_tokens - before.cached_tokens)
    document_tokens = sum(map(len, readout.tokenizer.encode(texts)))
    rubric_tokens = (after.completed_requests - before.completed_requests) * len(readout.prefix_ids)
    cost = ReadoutCost(
        output_tokens_per_document=output_tokens / len(texts),
        # Every token computed beyond one pass over each document counts as a miss of the rubric.
        cached_rubric_share=1 - (computed_tokens - document_tokens) / rubric_tokens,
        computed_token_ratio=computed_tokens / document_tokens,
        preemptions=after.preemptions - before.preemptions,
    )
    print(cost)
    return cost
