import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.command import run_ko_edu
from tests.dedup.documents import make_document


def test_the_summary_accounts_for_every_document_and_shows_overlaps_and_clusters(tmp_path):
    pq.write_table(
        pa.table({"text": [make_document(0), make_document(1), make_document(0), None]}), tmp_path / "a.parquet"
    )
    pq.write_table(pa.table({"text": [make_document(1), make_document(2)]}), tmp_path / "b.parquet")
    output = run_ko_edu("dedup", "a.parquet", "b.parquet", "-o", "out", cwd=tmp_path)
    assert (
        "a.parquet: 4 read = 1 rejected + 1 dropped (33.3%) + 2 kept\n"
        "b.parquet: 2 read = 0 rejected + 1 dropped (50.0%) + 1 kept\n"
        "  1 matched in a.parquet\n"
        "Total: 6 read = 1 rejected + 2 dropped (40.0%) + 3 kept\n"
        "Largest clusters, by the kept document:\n"
        "  2 documents: a.parquet:1\n"
        "  2 documents: a.parquet:2\n"
    ) in output
    assert pq.read_table(tmp_path / "out/kept.parquet")["text"].to_pylist() == [
        make_document(seed) for seed in range(3)
    ]


@pytest.mark.slow
def test_number_and_similarity_options_decide_what_is_dropped(tmp_path):
    filings = [
        f"{year}년 매출은 {year * 3}원이고 이익은 {year * 2}원이며 직원은 {year - 7}명입니다" for year in (2020, 2021)
    ]
    pq.write_table(pa.table({"body": filings}), tmp_path / "in.parquet")
    command = ["dedup", "in.parquet", "--text", "body", "-o", "out"]
    assert "2 kept" in run_ko_edu(*command, cwd=tmp_path)
    assert "2 kept" in run_ko_edu(*command, "--keep-numbers", cwd=tmp_path)
    assert "1 kept" in run_ko_edu(*command, "--fold-numbers", cwd=tmp_path)
    assert "2 kept" in run_ko_edu(*command, "--fold-numbers", "--min-similarity", "1", cwd=tmp_path)


def test_a_missing_input_is_named_and_nothing_is_written(tmp_path):
    pq.write_table(pa.table({"text": ["하나"]}), tmp_path / "in.parquet")
    assert "gone.jsonl" in run_ko_edu("dedup", "in.parquet", "gone.jsonl", "-o", "out", ok=False, cwd=tmp_path)
    assert not (tmp_path / "out").exists()
