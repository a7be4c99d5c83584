import json

import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.audit import run_audit
from ko_edu_dagster.judge.edge_cases import load_edge_cases
from ko_edu_dagster.judge.fingerprints import GREEDY
from ko_edu_dagster.judge.settings import JudgeSettings
from tests.fakes.judge import serve_fake_judge


@pytest.mark.parametrize("rubric", ["ko-edu", "three-axis"])
def test_a_competent_judge_passes_in_both_modes_and_is_audited_once(fake_judge, make_settings, tmp_path, rubric):
    result = run_audit(make_settings(fake_judge, rubric=rubric), tmp_path)
    assert result.failure is None
    assert result.summary["spearman"] == pytest.approx(1) == result.summary["generate_spearman"]
    assert result.summary["readout_against_generate"]["documents"] == len(result.table) >= 40
    json.dumps(result.summary, allow_nan=False)
    requested = fake_judge.counts["requests"]
    assert run_audit(make_settings(fake_judge, rubric=rubric), tmp_path) == result
    assert fake_judge.counts["requests"] == requested


@pytest.mark.parametrize(("score", "finding"), [(None, "under 0.5"), (lambda _: 2, "the score 2")])
def test_a_random_or_constant_judge_fails_with_its_largest_errors(
    tokenizer_directory, make_settings, tmp_path, score, finding
):
    with serve_fake_judge(tokenizer_directory, competent=False, score=score) as server:
        failure = run_audit(make_settings(server), tmp_path).failure
    assert finding in failure
    assert ": expected 4, got" in failure or ": expected 0, got" in failure
    assert "--skip-audit" in failure
    assert 'mode = "generate"' not in failure


def test_disagreeing_modes_name_the_mode_setting(fake_judge, make_settings, tmp_path):
    fake_judge.fault = lambda request: "contrary" if request.key == "content_value" else None
    assert 'mode = "generate"' in run_audit(make_settings(fake_judge), tmp_path).failure
    assert run_audit(make_settings(fake_judge, mode="generate"), tmp_path).failure is None


def test_a_server_without_readout_is_audited_once_in_generate(tokenizer_directory, make_settings, tmp_path):
    with serve_fake_judge(tokenizer_directory, readout=False) as server:
        result = run_audit(make_settings(server), tmp_path)
    assert result.failure is None
    assert result.summary["readout_against_generate"] is None
    assert server.counts["edge_cases"] == len(result.table)


def test_a_custom_rubric_uses_only_its_own_expected_scores(tokenizer_directory, make_settings, tmp_path, custom_rubric):
    cases = tmp_path / "cases.jsonl"
    cases.write_text("".join(json.dumps({"text": f"글 {n}", "quality_score": 1 + n % 5}) + "\n" for n in range(30)))
    with serve_fake_judge(tokenizer_directory, competent=False) as server:
        unlabelled = run_audit(make_settings(server, rubric=str(custom_rubric)), tmp_path)
        labelled = run_audit(make_settings(server, rubric=str(custom_rubric), edge_cases=str(cases)), tmp_path)
        cases.write_text('{"text": "점수가 없다"}')
        with pytest.raises(KoEduError, match="Line 1 of"):
            run_audit(make_settings(server, edge_cases=str(cases)), tmp_path)
    assert unlabelled.failure is None
    assert unlabelled.summary["readout_against_generate"]["documents"] == 40
    assert unlabelled.summary["spearman"] is None
    assert "on 30 edge cases" in labelled.failure


def test_the_builtin_judge_is_measured_but_never_failed(tmp_path):
    result = run_audit(JudgeSettings(kind="builtin"), tmp_path)
    assert result.failure is None
    assert result.summary["spearman"] > 0


def test_readout_is_compared_with_free_generation(fake_judge, make_settings, tmp_path):
    def is_free(request):
        return request.mode == "generate" and not request.body.keys() & {"response_format", "structured_outputs"}

    fake_judge.fault = lambda request: "contrary" if is_free(request) else None
    assert 'mode = "free"' in run_audit(make_settings(fake_judge), tmp_path).failure
    fake_judge.fault = lambda request: "fenced" if is_free(request) else None
    modes = run_audit(make_settings(fake_judge), tmp_path).summary["readout_against_generate"]
    assert (modes["documents"], modes["equal"]) == (40, 1)


@pytest.mark.parametrize("fault", ["constant", "invalid"])
def test_a_failed_audit_passes_after_a_repair(fake_judge, make_settings, tmp_path, fault):
    settings = make_settings(fake_judge, mode="generate")
    fake_judge.model.faulty_score = lambda document: 4
    fake_judge.fault = lambda request: "prose" if fault == "invalid" else None
    for _ in range(4):
        assert "failed the audit" in run_audit(settings, tmp_path).failure
    fake_judge.model.faulty_score, fake_judge.fault = None, lambda request: None
    assert run_audit(settings, tmp_path).failure is None


@pytest.mark.parametrize("was_faulty", [False, True])
def test_cached_edge_case_judgements_are_reused_only_if_they_pass(fake_judge, make_settings, tmp_path, was_faulty):
    settings = make_settings(fake_judge)
    fake_judge.model.faulty_score = (lambda document: 4) if was_faulty else None
    for sampling in (None, GREEDY):
        annotate_texts(settings, tmp_path, [case.judged_text for case in load_edge_cases(settings)], sampling=sampling)
    fake_judge.model.faulty_score = None
    fake_judge.seen.clear()
    assert run_audit(settings, tmp_path).failure is None
    assert bool(fake_judge.seen) == was_faulty


def test_every_reachable_server_is_audited(fake_judge, tokenizer_directory, make_settings, tmp_path):
    with serve_fake_judge(tokenizer_directory) as second, serve_fake_judge(tokenizer_directory) as stopped:
        stopped.stop()
        settings = make_settings(fake_judge, urls=[stopped.url, fake_judge.url, second.url])
        second.model.faulty_score = lambda document: 4
        assert f"at {second.url} failed the audit" in run_audit(settings, tmp_path).failure
        second.model.faulty_score = None
        assert run_audit(settings, tmp_path).failure is None
        assert second.counts["edge_cases"] == 2 * 80
