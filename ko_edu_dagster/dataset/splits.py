"""Sample the test split, and write the files of both splits."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath

import polars as pl
import xxhash

from ko_edu_dagster.sources.pii import mask_string
from ko_edu_dagster.sources.source import COMMON_CRAWL_PREFIX, HUB_PREFIX
from ko_edu_dagster.writers.tables import open_table_writer

MAX_TEST_ROWS = 4096
_MAX_FILE_BYTES = 1 << 30


def get_split_columns(rubric_columns: Sequence[str]) -> list[str]:
    """Return the column names of a split, ending with `rubric_columns`."""
    return [
        *("id", "source", "source_dataset", "url", "text", "char_count", "token_count", "judged_chars"),
        *("quality_score", "expected_score", "confidence", "annotation_model", "judge_mode", *rubric_columns),
    ]


def get_source_dataset_name(path: str, *, masked: bool) -> str:
    """Return the public name of the source at `path`. Of a local path, that is the last component, `masked` or not."""
    for prefix in (f"{HUB_PREFIX}datasets/", COMMON_CRAWL_PREFIX):
        if path.startswith(prefix):
            return path.removeprefix(prefix)
    return mask_string(PurePath(path).name) if masked else PurePath(path).name


def compute_score_quotas(counts: Mapping[int, int], max_rows: int = MAX_TEST_ROWS) -> dict[int, int]:
    """Divide `max_rows` evenly among the scores, taking at most a fifth of the `counts` of each."""
    quotas = {}
    for index, score in enumerate(sorted(counts, key=lambda score: (counts[score], score))):
        quotas[score] = min(counts[score] // 5, max_rows // (len(counts) - index))
        max_rows -= quotas[score]
    return quotas


def sample_test_ids(annotated: pl.DataFrame, seed: int, max_rows: int = MAX_TEST_ROWS) -> list[str]:
    """Return the sorted test ids.

    Args:
        annotated: The eligible documents, with `id` and `quality_score`. Their order does not matter.
        seed: Selects another sample.
        max_rows: The maximum size of the sample.
    """
    by_score = {score: group["id"].to_list() for (score,), group in annotated.group_by("quality_score")}
    quotas = compute_score_quotas({score: len(ids) for score, ids in by_score.items()}, max_rows)

    def hash_id(document_id: str) -> int:
        return xxhash.xxh3_64_intdigest(f"test {seed} {document_id}".encode())

    samples = (sorted(ids, key=hash_id)[: quotas[score]] for score, ids in by_score.items())
    return sorted(itertools.chain.from_iterable(samples))


def write_split(dataset: Path, split: str, batches: Iterable[pl.DataFrame]) -> list[Path]:
    """Replace the files of a split and return them. An empty split has none, because `datasets` rejects it.

    Args:
        dataset: The data set's directory.
        split: `train` or `test`.
        batches: The rows to write.
    """
    # The card lists the splits that had files. Until it is rewritten, `datasets` infers them from file names.
    (dataset / "README.md").unlink(missing_ok=True)
    files: list[Path] = []
    remaining = iter(batches)
    for first in remaining:
        files.append(dataset / "data" / f"{split}-{len(files):05d}.parquet")
        written_bytes = 0
        with open_table_writer(files[-1]) as write:
            for batch in itertools.chain([first], remaining):
                table = batch.to_arrow()
                write(table)
                if (written_bytes := written_bytes + table.nbytes) >= _MAX_FILE_BYTES:
                    break
    # `datasets` finds files by their names, so none from an earlier or interrupted build may stay.
    for stale_file in set((dataset / "data").glob(f"{split}-*.parquet")) - set(files):
        stale_file.unlink()
    return files
