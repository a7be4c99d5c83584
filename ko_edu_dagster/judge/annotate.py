"""Annotate texts through the judgement cache, so that each text is paid for once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import orjson
import pyarrow as pa

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.builtin import judge_with_builtin
from ko_edu_dagster.judge.endpoint import EndpointFactory
from ko_edu_dagster.judge.fingerprints import GREEDY, Sampling, get_judge_fingerprint
from ko_edu_dagster.judge.judgement import Outcome, RequestStatistics, build_annotation_table
from ko_edu_dagster.judge.judgement_cache import (
    FAILURE_RECORD,
    JUDGEMENT_RECORD,
    MAX_ATTEMPTS,
    CacheLookup,
    hash_texts,
    look_up_judgements,
)
from ko_edu_dagster.judge.judgement_log import LogWriter
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.judge.verification import sample_for_verification, verify_log
from ko_edu_dagster.utils.progress import log

_MIN_FAILURES_TO_ABORT = 32
_MAX_ROUNDS_WITHOUT_PROGRESS = 4


@dataclass(frozen=True)
class AnnotationResult:
    table: pa.Table
    """One row for each text, in input order. The row of a failed text has an `error` and null scores."""
    stats: RequestStatistics


def _summarize_reasons(reasons: Sequence[str]) -> str:
    return "; ".join(f"{count:,} x {reason}" for reason, count in Counter(reasons).most_common(3))


def _make_failure_limit_error(settings: JudgeSettings, reasons: Sequence[str], document_count: int) -> KoEduError:
    return KoEduError(
        f"{len(reasons):,} of {document_count:,} documents could not be judged, over "
        f"{100 * settings.max_failed_share:g}%: {_summarize_reasons(reasons)}. The other judgements are stored. "
        "Fix the cause and run again, or raise max_failed_share in [judge] to exclude these documents."
    )


def _get_failure_limit(settings: JudgeSettings, document_count: int) -> float:
    """Allow at least one failure, so that a single invalid document never fails a small shard."""
    return max(1, settings.max_failed_share * document_count) if settings.max_failed_share else 0


def _judge_on_servers(
    settings: JudgeSettings,
    cache_directory: Path,
    fingerprint: str,
    texts: Mapping[str, str],
    lookup: CacheLookup,
    statistics: RequestStatistics,
    connect: EndpointFactory | None,
    sampling: Sampling | None,
) -> tuple[dict[str, Outcome], set[str]]:
    """Run rounds of requests until each of `texts` has a confirmed judgement or has failed.

    A round verifies the unconfirmed logs in `lookup` if there are any, and otherwise judges the remaining texts.

    Returns:
        The outcomes by text hash, and the hashes of the texts that were requested.
    """
    # Imported here, so that cached and builtin judgements do not load aiohttp.
    from ko_edu_dagster.judge.audit_store import AuditStore
    from ko_edu_dagster.judge.client.endpoint_factory import make_endpoint_factory
    from ko_edu_dagster.judge.client.scheduler import RequestScheduler
    from ko_edu_dagster.judge.protocols.factory import prepare_protocols

    rubric = load_rubric(settings)
    protocols = prepare_protocols(settings, rubric)
    audit_store = AuditStore(settings, cache_directory) if settings.audit else None
    log_directory = cache_directory / fingerprint
    abort_threshold = max(_get_failure_limit(settings, statistics.documents), _MIN_FAILURES_TO_ABORT)
    requested: set[str] = set()
    failures: dict[str, str] = {}

    def record_outcome(text_hash: str, outcome: Outcome) -> None:
        requested.add(text_hash)
        if isinstance(outcome, str):
            failures[text_hash] = outcome
            if len(failures) > max(abort_threshold, len(requested) / 2):
                raise _make_failure_limit_error(settings, list(failures.values()), len(requested))

    outcomes: dict[str, Outcome] = {}
    pending, rounds_without_progress = dict(texts), 0
    with (connect or make_endpoint_factory(settings))() as endpoints:
        while pending:
            unconfirmed = {
                path: {key: value for key, value in stored.items() if key in pending}
                for path, stored in lookup.unconfirmed.items()
            }
            samples = {path: sample_for_verification(list(stored)) for path, stored in unconfirmed.items()}
            batch = {key: pending[key] for sample in samples.values() for key in sample} or pending
            scheduler = RequestScheduler(settings, protocols, statistics, log_directory, audit_store, sampling)
            confirmed = scheduler.judge_texts(endpoints, batch, record_outcome)
            outcomes |= failures | confirmed
            for path, sample in samples.items():
                if sample and all(key in outcomes for key in sample):
                    verify_log(rubric, path, unconfirmed[path], {key: outcomes[key] for key in sample})
            lookup = look_up_judgements(cache_directory, fingerprint, [key for key in pending if key not in outcomes])
            outcomes |= {key: orjson.loads(value) for key, value in lookup.judgements.items()}
            remaining = {key: text for key, text in pending.items() if key not in outcomes}
            rounds_without_progress = rounds_without_progress + 1 if len(remaining) == len(pending) else 0
            if rounds_without_progress == _MAX_ROUNDS_WITHOUT_PROGRESS:
                raise KoEduError(
                    f"The judge stopped responding before a canary check in {rounds_without_progress} consecutive "
                    f"attempts, so {len(remaining):,} judgements are stored but unconfirmed. Repair it and run again."
                )
            pending = remaining
    return outcomes, requested


def _copy_generated_judgements(settings: JudgeSettings, cache_directory: Path, outcomes: Mapping[str, Outcome]) -> None:
    """Cache readout's fallback judgements for `mode = "generate"` too, whose requests are identical."""
    generated = [(key, it) for key, it in outcomes.items() if not isinstance(it, str) and it["mode"] == "generate"]
    if generated:
        with LogWriter(cache_directory / get_judge_fingerprint(settings, GREEDY)) as writer:
            writer.append_records(JUDGEMENT_RECORD, generated)


def annotate_texts(
    settings: JudgeSettings,
    cache_directory: Path,
    texts: Sequence[str],
    *,
    connect: EndpointFactory | None = None,
    sampling: Sampling | None = None,
) -> AnnotationResult:
    """Return the judge's annotation of each text, and request only those that are not cached.

    Args:
        settings: The judge. With `settings.audit`, each server is audited before it labels, and checked with canaries.
        cache_directory: The project's `judgements/` directory.
        texts: Already truncated to `settings.document_tokens`.
        connect: Opens the endpoints, and is called only if a request is needed; default: those in `settings`.
        sampling: If given, answers are generated with these parameters, and cached under their own fingerprint.

    Raises:
        KoEduError: No server responds, a server is faulty, or over `settings.max_failed_share` of `texts` fail.
    """
    fingerprint, text_hashes = get_judge_fingerprint(settings, sampling), hash_texts(texts)
    lookup = look_up_judgements(cache_directory, fingerprint, text_hashes)
    outcomes: dict[str, Outcome] = {
        key: reasons[-1] for key, reasons in lookup.failures.items() if len(reasons) >= MAX_ATTEMPTS
    }
    outcomes.update({key: orjson.loads(judgement) for key, judgement in lookup.judgements.items()})
    statistics = RequestStatistics(documents=len(texts))
    missing = {key: text for key, text in zip(text_hashes, texts, strict=True) if key not in outcomes}
    requested = set(missing)
    if missing and settings.kind == "builtin":
        judgements = dict(zip(missing, judge_with_builtin(list(missing.values())), strict=True))
        with LogWriter(cache_directory / fingerprint) as writer:
            writer.append_records(JUDGEMENT_RECORD, judgements.items())
        outcomes |= judgements
    elif missing:
        new_outcomes, requested = _judge_on_servers(
            settings, cache_directory, fingerprint, missing, lookup, statistics, connect, sampling
        )
        outcomes |= new_outcomes
        if settings.mode == "readout" and not sampling:
            _copy_generated_judgements(settings, cache_directory, outcomes)

    rows = [outcomes[key] for key in text_hashes]
    reasons = [row for row in rows if isinstance(row, str)]
    failures = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, str)}
    if len(failures) > _get_failure_limit(settings, len(texts)):
        # This many failures indicate a configuration error, so they do not count towards `MAX_ATTEMPTS`.
        raise _make_failure_limit_error(settings, reasons, len(texts))
    with LogWriter(cache_directory / fingerprint) as writer:
        writer.append_records(FAILURE_RECORD, [(key, reason) for key, reason in failures.items() if key in missing])
    if reasons:
        log.warning(f"{len(reasons):,} of {len(texts):,} documents could not be judged: {_summarize_reasons(reasons)}")
    statistics.failed = len(reasons)
    statistics.cache_hits = len(texts) - len(reasons) - len(requested - failures.keys())
    return AnnotationResult(build_annotation_table(load_rubric(settings), settings.model_name, rows), statistics)
