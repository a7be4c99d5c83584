"""Verify an unconfirmed log, left by a killed run or a crashed server, by judging a sample of it again."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import orjson

from ko_edu_dagster.judge.judgement import Judgement, Outcome, compute_score
from ko_edu_dagster.judge.judgement_cache import JUDGEMENT_RECORD
from ko_edu_dagster.judge.judgement_log import LogWriter, set_aside_log
from ko_edu_dagster.judge.rubric import Rubric
from ko_edu_dagster.judge.score_comparison import is_score_match
from ko_edu_dagster.utils.progress import log

_TAIL_SAMPLE_SIZE = 8
_MAX_SPREAD_SAMPLE_SIZE = 8
_MAX_MISMATCH_SHARE = 0.25
# Batching changes an engine's rounding, which can flip a value whose runner-up has at least this probability.
_MIN_RUNNER_UP_PROBABILITY = 0.25


def sample_for_verification(text_hashes: Sequence[str]) -> list[str]:
    """Return the last of `text_hashes` (in write order), which a fault reaches first, and evenly spaced others."""
    head, tail = text_hashes[:-_TAIL_SAMPLE_SIZE], text_hashes[-_TAIL_SAMPLE_SIZE:]
    count = min(_MAX_SPREAD_SAMPLE_SIZE, -(-len(head) // 16))
    return [*(head[index * len(head) // count] for index in range(count)), *tail]


def _is_reproduced(rubric: Rubric, stored: Judgement, repeated: Outcome) -> bool:
    if is_score_match(compute_score(rubric, stored), compute_score(rubric, repeated), rubric.scale):
        return True
    if isinstance(repeated, str) or "probabilities" not in repeated:
        return False
    return all(
        value is not None and probabilities[value - field.lowest] >= _MIN_RUNNER_UP_PROBABILITY
        for field, value, probabilities in zip(rubric.fields, stored["values"], repeated["probabilities"], strict=True)
    )


def verify_log(rubric: Rubric, path: Path, stored: Mapping[str, bytes], repeated: Mapping[str, Outcome]) -> None:
    """Confirm `stored` if the sample is reproduced, or set the log aside if over a quarter of it is not.

    Between the two, the log stays unconfirmed, and the caller samples its remaining judgements again.

    Args:
        rubric: Converts judgements to scores.
        path: The unconfirmed log.
        stored: Its judgements as JSON, by text hash. Only these are confirmed: the log may hold other texts.
        repeated: The sample's new outcomes, by text hash, from servers that then passed a canary check.
    """
    mismatch_count = sum(not _is_reproduced(rubric, orjson.loads(stored[key]), new) for key, new in repeated.items())
    if not mismatch_count:
        with LogWriter(path.parent) as writer:
            records = ((key, orjson.loads(value)) for key, value in stored.items() if key not in repeated)
            writer.append_records(JUDGEMENT_RECORD, records)
        log.info(f"Confirmed {len(stored):,} judgements of an interrupted run by repeating {len(repeated)} of them.")
    elif mismatch_count > _MAX_MISMATCH_SHARE * len(repeated):
        set_aside_log(path)
        log.warning(
            f"Set aside {len(stored):,} judgements of an interrupted run: {mismatch_count} of {len(repeated)} sampled "
            "documents now get another score. They are judged again."
        )
