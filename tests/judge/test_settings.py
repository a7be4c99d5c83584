import pytest
from pydantic import ValidationError

from ko_edu_dagster.judge.settings import JudgeSettings


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"modle": "x"}, "modle"),
        ({"kind": "server"}, "needs urls"),
        ({"kind": "vllm", "urls": ["http://127.0.0.1:1"]}, "starts its own"),
        ({"urls": ["localhost:8000"]}, "http://HOST"),
        ({"urls": ["http://me:secret@127.0.0.1"]}, "api_key_env"),
        ({"api_key_env": "sk-secret"}, "pattern"),
        ({"kind": "builtin", "rubric": "three-axis"}, "only the ko-edu rubric"),
        ({"compare": [{"name": "nothing"}]}, "either path"),
        ({"compare": [{"path": "a.jsonl", "model": "b"}]}, "either path"),
    ],
)
def test_validation_errors_omit_secrets(table, message):
    with pytest.raises(ValidationError, match=message) as error:
        JudgeSettings(**table)
    assert "secret" not in str(error.value)


def test_paths_resolve_against_the_project_and_hub_names_are_unchanged(tmp_path):
    (tmp_path / "weights").mkdir()
    table = {"model": "weights", "tokenizer": "org/name", "prompt": "p.txt", "compare": [{"path": "gold.jsonl"}]}
    settings = JudgeSettings(**table).resolve_paths(tmp_path)
    assert (settings.model_directory, settings.model_name) == (tmp_path / "weights", "weights")
    assert (settings.tokenizer, settings.rubric) == ("org/name", "ko-edu")
    assert (settings.prompt, settings.compare[0].path) == (str(tmp_path / "p.txt"), str(tmp_path / "gold.jsonl"))
    assert JudgeSettings(**settings.model_dump()).model_dump() == settings.resolve_paths(tmp_path).model_dump()
