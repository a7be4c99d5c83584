import json
import re

import pytest

from ko_edu_dagster.judge.annotate import annotate_texts
from ko_edu_dagster.judge.judgement import DocumentError
from ko_edu_dagster.judge.protocols.generate import build_answer_pattern, parse_reply
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings

RUBRIC = load_rubric(JudgeSettings())
VALID_ANSWER = json.dumps(
    {"content_value": 3, "critical_dependency_missing": True, "noncritical_damage": False, "confidence": 0.85}
)


def make_reply(content, finish_reason="stop"):
    return {"choices": [{"message": {"content": content}, "finish_reason": finish_reason}]}


@pytest.mark.parametrize("content", [VALID_ANSWER, f"```json\n{VALID_ANSWER}\n```\n", f"\n```\n{VALID_ANSWER}```"])
def test_plain_and_fenced_json_are_accepted(content):
    assert parse_reply(RUBRIC, make_reply(content)) == {"mode": "generate", "values": [3, 1, 0], "confidence": 0.85}


@pytest.mark.parametrize(
    "invalid_reply",
    [
        *(make_reply(VALID_ANSWER.replace("3", value)) for value in ("5", "-1", "2.5", '"3"', "true", "null")),
        *(make_reply(VALID_ANSWER.replace("0.85", value)) for value in ("85", "NaN", '"high"')),
        make_reply(VALID_ANSWER.replace("true", "1")),
        make_reply(VALID_ANSWER.replace("{", '{"content_value": 0, ')),
        *map(
            make_reply,
            (
                VALID_ANSWER[:-1],
                VALID_ANSWER + VALID_ANSWER,
                f"제 답은 {VALID_ANSWER}",
                f"[{VALID_ANSWER}]",
                "3",
                "",
                None,
                "[" * 9999,
            ),
        ),
        make_reply(VALID_ANSWER, "length"),
        {"choices": []},
        None,
    ],
)
def test_an_invalid_reply_is_rejected(invalid_reply):
    with pytest.raises(DocumentError):
        parse_reply(RUBRIC, invalid_reply)


def test_runaway_whitespace_is_retried_under_a_pattern(fake_judge, make_settings, texts, tmp_path):
    fake_judge.fault = lambda request: "whitespace"
    assert annotate_texts(make_settings(fake_judge, mode="generate"), tmp_path, texts[:1]).stats.failed == 0
    assert fake_judge.seen[-1].body["structured_outputs"] == {"regex": build_answer_pattern(RUBRIC)}
    assert re.fullmatch(build_answer_pattern(RUBRIC), VALID_ANSWER)
    assert not re.fullmatch(build_answer_pattern(RUBRIC), VALID_ANSWER.replace(": ", ":  "))


def test_free_mode_constrains_only_retries(fake_judge, make_settings, texts, tmp_path):
    fake_judge.fault = lambda it: "prose" if it.document == texts[0] and not it.body["temperature"] else "fenced"
    assert annotate_texts(make_settings(fake_judge, mode="free"), tmp_path, texts[:5]).stats.failed == 0
    constrained = [it.document for it in fake_judge.seen if it.body.keys() & {"response_format", "structured_outputs"}]
    assert [document for document in constrained if document] == [texts[0]]
