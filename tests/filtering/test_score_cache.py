import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.filtering import score_cache
from ko_edu_dagster.writers.tables import write_table


@pytest.fixture(scope="module")
def cache_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("cache") / "scores.parquet"
    write_table(path, pa.table({"score": np.arange(50.0)}))
    return path


@given(bounds=st.lists(st.integers(0, 50), min_size=2, max_size=10).map(sorted), batch_rows=st.integers(1, 60))
def test_slices_do_not_depend_on_the_read_batch_size(cache_path, bounds, batch_rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(score_cache, "_READ_BATCH_ROWS", batch_rows)
        reader = score_cache.ScoreReader(cache_path)
    for start, stop in zip(bounds[::2], bounds[1::2], strict=False):
        assert reader.read_slice(start, stop)["score"].to_pylist() == list(range(start, stop))


def test_an_input_with_more_documents_than_scores_is_an_error(cache_path):
    with pytest.raises(KoEduError, match="has 50 scores for at least 51 documents"):
        score_cache.ScoreReader(cache_path).read_slice(40, 51)
