import shutil
import subprocess
import sys

import pytest

from ko_edu_dagster.judge.fingerprints import (
    get_agreement_fingerprint,
    get_audit_fingerprint,
    get_judge_fingerprint,
    get_window_fingerprint,
)
from ko_edu_dagster.judge.settings import JudgeSettings

FINGERPRINT_FUNCTIONS = (
    get_judge_fingerprint,
    get_window_fingerprint,
    get_audit_fingerprint,
    get_agreement_fingerprint,
)


def encode_changed_fingerprints(before, after):
    return "".join(
        str(int(get_fingerprint(before) != get_fingerprint(after))) for get_fingerprint in FINGERPRINT_FUNCTIONS
    )


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"urls": ["http://127.0.0.1:1"], "api_key_env": "KEY", "shard_size": 9, "concurrency": 2}, "0000"),
        ({"engine": {"args": ["--max-num-seqs", "8"]}, "audit": False}, "0000"),
        ({"mode": "generate"}, "1011"),
        ({"rubric": "three-axis"}, "1011"),
        ({"model": "org/other"}, "1111"),
        ({"revision": "abc"}, "1111"),
        ({"document_tokens": 512}, "0111"),
        ({"compare": [{"kind": "builtin"}]}, "0001"),
    ],
)
def test_each_fingerprint_depends_only_on_its_settings(change, expected):
    assert encode_changed_fingerprints(JudgeSettings(), JudgeSettings(**change)) == expected


def test_fingerprints_hash_file_content_not_paths(tmp_path, tokenizer_directory, custom_rubric):
    model = shutil.copytree(tokenizer_directory, tmp_path / "here" / "model")
    (model / "config.json").write_text("{}")
    (model / "model.safetensors").write_bytes(b"first")
    (tmp_path / "here" / "gold.jsonl").write_text('{"text": "a", "quality_score": 1}')
    shutil.copy(custom_rubric, tmp_path / "here")
    copy = shutil.copytree(tmp_path / "here", tmp_path / "copy")
    settings = JudgeSettings(model="model", rubric=custom_rubric.name, compare=[{"path": "gold.jsonl"}])
    pair = settings.resolve_paths(tmp_path / "here"), settings.resolve_paths(copy)
    assert encode_changed_fingerprints(*pair) == "0000"
    (copy / "gold.jsonl").write_text('{"text": "a", "quality_score": 2}')
    assert encode_changed_fingerprints(*pair) == "0001"
    (copy / "model" / "model.safetensors").write_bytes(b"other")
    assert encode_changed_fingerprints(*pair) == "1011"


def test_fingerprints_import_no_heavy_dependency():
    code = "import sys, ko_edu_dagster.judge.fingerprints; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pyarrow", "aiohttp", "tokenizers", "huggingface_hub"} & set(modules)
