"""A dummy Gemma 4: its answers are noise, but vLLM manages its hybrid KV cache like the real model's."""

import random

import pytest

from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.judge.truncation import get_judged_texts, truncate_texts
from tests.fakes.vllm_cpu import get_cpu_engine_settings, write_dummy_gemma
from tests.vllm.readout_cost import measure_readout_cost

pytestmark = pytest.mark.vllm

# vLLM reports a capacity of about 21,000 tokens, which is half of what 20 long documents need.
BLOCK_SIZE, BLOCK_COUNT = 32, 2700


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
def test_readout_hits_a_kv_cache_that_is_too_small_for_its_concurrency(tmp_path, demo_texts, force_readout):
    arguments = "--load-format", "dummy", "--block-size", BLOCK_SIZE, "--num-gpu-blocks-override", BLOCK_COUNT
    model_directory = write_dummy_gemma(tmp_path / "gemma")
    settings = JudgeSettings(model=str(model_directory), audit=False, engine=get_cpu_engine_settings(*arguments))
    rng = random.Random(0)
    texts = [f"{index}. " + "\n".join(rng.sample(demo_texts, 16 if index % 2 else 1)) for index in range(80)]
    truncations = truncate_texts(settings, texts)
    assert min(truncations["token_count"].to_pylist()[1::2]) > settings.document_tokens

    cost = measure_readout_cost(settings, tmp_path / "judgements", get_judged_texts(texts, truncations))

    assert 1 <= cost.computed_token_ratio <= 1.15
    assert (cost.output_tokens_per_document, cost.preemptions) == (3, 0)
