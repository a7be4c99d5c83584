import pytest

from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.client.token_budget import parse_kv_cache_tokens
from ko_edu_dagster.judge.truncation import get_judged_texts, truncate_texts
from tests.fakes.judge import serve_fake_judge


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ('block_size="16",kv_cache_size_tokens="23000",mamba_block_size="8",num_gpu_blocks="9000"', 23_000),
        ('block_size="16",kv_cache_size_tokens="None",num_gpu_blocks="1000"', 16_000),
        ('block_size="16",enable_prefix_caching="False",num_gpu_blocks="1000"', None),
        ('block_size="16",num_gpu_blocks="None"', None),
    ],
)
def test_the_cache_capacity_is_parsed_from_the_metrics(labels, expected):
    assert parse_kv_cache_tokens(f"# HELP x\nvllm:cache_config_info{{{labels}}} 1.0\nvllm:other 2.0\n") == expected


@pytest.mark.parametrize(("reported_tokens", "max_ratio"), [(12_000, 1.07), (None, 1.6), (100_000, 1.6), (10, 1.07)])
def test_long_documents_do_not_overflow_the_prefix_cache(
    tokenizer_directory, make_settings, tmp_path, reported_tokens, max_ratio
):
    texts = [f"{index} " + "다음 문서를 평가한다. " * 200 for index in range(120)]
    with serve_fake_judge(tokenizer_directory, cache_tokens=12_000) as server:
        server.reported_cache_tokens, settings = reported_tokens, make_settings(server, document_tokens=1024)
        statistics = annotate_texts(settings, tmp_path, get_judged_texts(texts, truncate_texts(settings, texts))).stats
    assert 1 <= (statistics.prompt_tokens - statistics.cached_tokens) / (1024 * len(texts)) <= max_ratio
