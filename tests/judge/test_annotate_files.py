import json

import pyarrow.parquet as pq
import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.annotate_files import annotate_files


@pytest.fixture
def corpus(tmp_path, texts):
    path = tmp_path / "in.jsonl"
    rows = ({"id": f"d{index}", "text": f"{text} kim@example.com"} for index, text in enumerate(texts))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_a_sample_estimates_hours_and_a_longer_one_requests_only_new_texts(fake_judge, make_settings, corpus, tmp_path):
    settings, output = make_settings(fake_judge, shard_size=20), tmp_path / "out.parquet"
    summary = annotate_files(settings, tmp_path / "judgements", corpus, output, limit=50)
    assert pq.read_table(output)["id"].to_pylist() == [f"d{index}" for index in range(50)]
    assert summary.hours() == pytest.approx(504_096 * summary.seconds / 50 / 3600)
    assert "504,096 like these" in summary.describe()
    assert not any("kim@" in request.document for request in fake_judge.seen)

    full_summary = annotate_files(settings, tmp_path / "judgements", [corpus], output)
    assert (full_summary.documents, full_summary.cache_hits, full_summary.scores.total()) == (120, 50, 120)
    assert fake_judge.counts["documents"] == 120
    assert annotate_files(settings, tmp_path / "judgements", [corpus], output).hours() is None


@pytest.mark.parametrize("name", ["in.jsonl", "out.txt"])
def test_an_invalid_output_is_rejected_before_any_request(fake_judge, make_settings, corpus, tmp_path, name):
    before = corpus.read_bytes()
    with pytest.raises(KoEduError):
        annotate_files(make_settings(fake_judge), tmp_path / "judgements", corpus, tmp_path / name)
    assert corpus.read_bytes() == before
    assert not fake_judge.counts["requests"]
