"""Servers that are OpenAI-compatible with differences: Ollama, llama.cpp, SGLang and hosted APIs."""

import orjson
import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.client.endpoint_factory import check_judge, get_served_model
from ko_edu_dagster.judge.fingerprints import Sampling, get_window_fingerprint
from ko_edu_dagster.judge.settings import JudgeSettings, build_request_url, normalize_server_url
from ko_edu_dagster.judge.tokenizer import resolve_revision
from tests.fakes.judge import serve_fake_judge

CHAT = "/v1/chat/completions"


@pytest.fixture
def server(tokenizer_directory):
    with serve_fake_judge(tokenizer_directory, readout=False, record=True) as server:
        yield server


def intercept_requests(server, handle_request):
    """Let `handle_request(path, body, reply)` replace a response; `reply()` returns the default one."""
    default_respond = server.respond

    def respond(path, headers, content):
        def reply():
            return default_respond(path, headers, content)

        return handle_request(path, orjson.loads(content or b"{}"), reply) or reply()

    server.respond = respond


def set_model_cards(server, *cards):
    intercept_requests(server, lambda path, *_: path == "/v1/models" and (200, {"data": cards}))


def override_token_counts(server, count):
    """Report `count(tokens)` as the token count of each prompt."""

    def handle_request(path, body, reply):
        status, content = reply()
        if path == CHAT:
            content["usage"]["prompt_tokens"] = count(content["usage"]["prompt_tokens"])
        return status, content

    intercept_requests(server, handle_request)


@pytest.mark.parametrize(("context", "kept_tokens"), [(4096, 4096), (4096, 2050), (512, 512)])
def test_a_server_that_silently_truncates_prompts_is_rejected(
    server, make_settings, texts, tmp_path, context, kept_tokens
):
    override_token_counts(server, lambda tokens: kept_tokens if tokens > context else tokens)
    with pytest.raises(KoEduError, match=r"truncates long prompts.*OLLAMA_CONTEXT_LENGTH"):
        annotate_texts(make_settings(server, document_tokens=4096), tmp_path, texts)
    assert not server.counts["documents"]


@pytest.mark.parametrize("count", [lambda tokens: 1000, lambda tokens: 0, lambda tokens: None])
def test_a_server_without_token_counts_is_accepted(server, make_settings, texts, tmp_path, count):
    override_token_counts(server, count)
    assert annotate_texts(make_settings(server), tmp_path, texts[:3]).table["quality_score"].null_count == 0


@pytest.mark.parametrize(
    ("owner", "options"),
    [
        *((owner, {"chat_template_kwargs": {"enable_thinking": False}}) for owner in ("llamacpp", "sglang")),
        ("library", {"reasoning_effort": "none"}),
    ],
)
def test_reasoning_is_disabled(server, make_settings, texts, tmp_path, owner, options):
    set_model_cards(server, {"id": server.name, "owned_by": owner})
    server.fault = lambda request: None if options.items() <= request.body.items() else "cut"
    assert annotate_texts(make_settings(server), tmp_path, texts[:5]).stats.failed == 0


@pytest.mark.parametrize("status", [400, 422, 500])
@pytest.mark.parametrize("rejected", ["max_tokens", "reasoning_effort", "seed", "response_format", "logprobs"])
def test_a_rejected_option_is_omitted(server, make_settings, texts, tmp_path, rejected, status):
    intercept_requests(
        server, lambda path, body, _: rejected in body and (status, {"error": {"message": "unsupported"}})
    )
    assert annotate_texts(make_settings(server), tmp_path, texts[:5], sampling=Sampling(0.7, 1)).stats.failed == 0
    assert ("response_format" in server.seen[-1].body) == (rejected != "response_format")


def test_a_rejected_required_option_is_reported(server, make_settings, texts, tmp_path):
    def handle_request(path, body, _):
        option = "max_tokens" if "max_tokens" in body else "temperature"
        return path == CHAT and (400, {"error": {"message": f"unsupported {option}"}})

    intercept_requests(server, handle_request)
    with pytest.raises(KoEduError, match=r"rejects a request for the rubric alone.*unsupported temperature"):
        annotate_texts(make_settings(server), tmp_path, texts)


@pytest.mark.parametrize(("status", "failure_count"), [(429, 5), (503, 5), (500, 2)])
def test_probing_retries_transient_errors_and_keeps_readout(
    fake_judge, make_settings, texts, tmp_path, status, failure_count
):
    fake_judge.fault = lambda request: status if request.number <= failure_count else None
    assert (
        annotate_texts(make_settings(fake_judge), tmp_path, texts[:2]).table["judge_mode"].to_pylist()
        == ["readout"] * 2
    )


def test_probe_time_is_excluded_from_the_rate(server, make_settings, texts, tmp_path):
    intercept_requests(server, lambda path, body, reply: path == "/v1/models" and (*reply(), 1.5))
    assert 0 < annotate_texts(make_settings(server), tmp_path, texts[:2]).stats.seconds < 1.5


def test_an_api_key_for_chat_only_is_sufficient(server, make_settings, texts, tmp_path):
    intercept_requests(server, lambda path, *_: path != CHAT and (403, {}))
    check_judge(make_settings(server))
    assert annotate_texts(make_settings(server), tmp_path, texts[:2]).stats.failed == 0
    server.fault = lambda request: 403
    with pytest.raises(KoEduError, match="requires an API key"):
        annotate_texts(make_settings(server), tmp_path, texts)


def test_generate_mode_reuses_readout_fallback_judgements(server, make_settings, texts, tmp_path):
    before = annotate_texts(make_settings(server), tmp_path, texts).table
    after = annotate_texts(make_settings(server, mode="generate"), tmp_path, texts).table
    assert (after, server.counts["documents"]) == (before, len(texts))


@pytest.mark.parametrize(
    ("url_path", "base"),
    [
        *((path, "/v1") for path in ("", "/", "/v1/", "/v1/chat/completions")),
        ("/vllm", "/vllm/v1"),
        *((path, path) for path in ("/api/v1", "/v1beta/openai", "/v1/openai", "/api/paas/v4", "/v2/id/openai/v1")),
    ],
)
def test_a_versioned_base_url_is_used_unchanged(url_path, base):
    root = normalize_server_url("http://127.0.0.1:1" + url_path)
    assert build_request_url(root, CHAT) == f"http://127.0.0.1:1{base}/chat/completions"
    assert normalize_server_url(root) == root


@pytest.mark.parametrize("listed", ["stand-in:latest", "models/stand-in"])
def test_a_model_is_found_under_its_short_name(server, make_settings, texts, tmp_path, listed):
    set_model_cards(server, {"id": listed})
    assert annotate_texts(make_settings(server), tmp_path, texts[:2]).stats.failed == 0


def test_several_served_models_require_an_explicit_name(server):
    set_model_cards(server, *({"id": f"model-{index}"} for index in range(12)))
    with pytest.raises(KoEduError, match=r"--model: model-0, .* and 2 more"):
        get_served_model(server.url)


@pytest.mark.parametrize(("root", "tokenizer"), [("org/name", "org/name"), ("/on/the/server", None), ("./model", None)])
def test_a_remote_model_directory_is_not_used_as_the_tokenizer(server, root, tokenizer):
    set_model_cards(server, {"id": "judge", "root": root}, {"id": "alias", "root": root})
    assert get_served_model(server.url) == ("judge", tokenizer)


@pytest.mark.parametrize(
    ("model", "check"), [("gemma4:31b", resolve_revision), ("/models/a.gguf", get_window_fingerprint)]
)
def test_a_served_name_without_a_tokenizer_names_the_setting(model, check):
    with pytest.raises(KoEduError, match=r"set tokenizer in \[judge]"):
        check(JudgeSettings(urls=["http://127.0.0.1:1"], model=model))
