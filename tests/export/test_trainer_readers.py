"""Exports, opened with megatron-core's and datatrove's own readers in the Python that KO_EDU_READERS names."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import tokenizers

from ko_edu_dagster import export
from ko_edu_dagster.export.formats import EXPORT_FORMATS
from ko_edu_dagster.export.tokenizer import find_vocabulary_file
from tests.export.corpora import read_shards, write_source

pytestmark = pytest.mark.readers


@pytest.mark.parametrize(
    ("name", "eos_token", "token_bytes"),
    [("ibm-granite/granite-4.0-350m", "<|end_of_text|>", 4), ("openai-community/gpt2", "<|endoftext|>", 2)],
)
def test_the_trainers_read_the_ids_of_tokenizers(name, eos_token, token_bytes, tmp_path):
    frame = write_source(tmp_path / "web.parquet", 800, max_length=700)
    for output_format in EXPORT_FORMATS:
        options = {"tokenizer": name, "output_format": output_format, "shard_tokens": 250_000}
        manifest = export(tmp_path / "web.parquet", tmp_path / "exports" / output_format, **options)
        assert (manifest["token_bytes"], len(manifest["shards"]) > 1) == (token_bytes, True)
    script = Path(__file__).with_name("read_with_trainers.py")
    subprocess.run([os.environ["KO_EDU_READERS"], script, tmp_path / "exports", tmp_path / "read.json"], check=True)

    reference = tokenizers.Tokenizer.from_file(str(find_vocabulary_file(name)))
    texts = dict(frame.select("id", "text").rows())
    ids = read_shards(tmp_path / "exports/megatron")["id"]
    assert sorted(ids) == sorted(texts)
    encodings = reference.encode_batch([texts[id_] for id_ in ids], add_special_tokens=False)
    expected = [[*encoding.ids, reference.token_to_id(eos_token)] for encoding in encodings]
    assert json.loads((tmp_path / "read.json").read_bytes()) == dict.fromkeys(EXPORT_FORMATS, expected)
