"""Store one server's judgements, and confirm them only while the server passes its audit and canary checks."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from ko_edu_dagster.judge.audit_criteria import AuditAnswers
from ko_edu_dagster.judge.audit_store import AuditStore
from ko_edu_dagster.judge.client.server_session import OutageError, OverloadError, ServerSession
from ko_edu_dagster.judge.edge_cases import EdgeCase
from ko_edu_dagster.judge.fingerprints import SET_ASIDE_DIRECTORY
from ko_edu_dagster.judge.judgement import JudgeFaultError, Judgement, build_annotation_table, compute_score
from ko_edu_dagster.judge.judgement_cache import JUDGEMENT_RECORD
from ko_edu_dagster.judge.judgement_log import LogWriter, confirm_log, set_aside_log
from ko_edu_dagster.judge.score_comparison import (
    compute_score_distance,
    format_mismatches,
    is_same_judge,
    is_score_match,
)
from ko_edu_dagster.utils.progress import log

WORK_PER_CANARY_WORK = 150
"""Between two checks a server judges this multiple of the last check's documents, and of its characters."""

# A check uses a second pair of canaries only if their total then stays under this share of the documents' cost.
_MAX_CANARY_SHARE = 0.009
_MAX_AUDIT_ATTEMPTS = 3
_ROTATION_LENGTH = 3
_RECHECK_CASES_PER_EXTREME = 5
# Numerical noise does not move a score by over this share of the range, so such a check needs no second opinion.
_FATAL_SCORE_DISTANCE = 0.5


def _count_characters(canaries: Sequence[tuple[EdgeCase, int]]) -> int:
    return sum(len(case.judged_text) for case, _ in canaries)


async def request_audit_answers(session: ServerSession, cases: Sequence[EdgeCase]) -> AuditAnswers:
    """Request `cases` in the configured mode and, if that used readout, by free generation. Bypasses the cache.

    Raises:
        KoEduError: The server is unavailable in `_MAX_AUDIT_ATTEMPTS` attempts.
    """
    texts = [case.judged_text for case in cases]
    for _ in range(_MAX_AUDIT_ATTEMPTS):
        try:
            configured = await session.judge_texts(texts)
            used_readout = any(not isinstance(it, str) and it["mode"] == "readout" for it in configured)
            generated = await session.judge_texts(texts, free_generation=True) if used_readout else None
            return {"configured": configured, "generated": generated}
        except (OutageError, OverloadError):
            await session.wait_until_ready()
    raise session.make_unavailable_error()


class ServerMonitor:
    """Write one server's judgements to an unconfirmed log, which each passed canary check confirms and replaces.

    A check requests one or two pairs of edge cases: one that the server scored lowest in its audit, and one highest.

    Args:
        session: The server.
        log_directory: The cache directory of the judge's fingerprint.
        audit_store: None disables the audit and the checks, and confirms each judgement as it arrives.
    """

    def __init__(self, session: ServerSession, log_directory: Path, audit_store: AuditStore | None) -> None:
        self.session, self._log_directory, self._audit_store = session, log_directory, audit_store
        self.confirmed_judgements: dict[str, Judgement] = {}
        self.check_due = asyncio.Event()
        self._lock = asyncio.Lock()
        self._writer = LogWriter(log_directory, confirmed=audit_store is None)
        self._log_judgements: dict[str, Judgement] = {}
        self._ranked_cases: list[list[tuple[EdgeCase, int]]] = []
        """The audit's `(case, score)` pairs twice: lowest score first, and highest score first."""
        self._check_count = self._documents_until_check = self._characters_until_check = 0
        self._document_allowance = self._character_allowance = 0.0
        self._fault: JudgeFaultError | None = None

    async def ensure_audited(self) -> None:
        """Audit the server unless it has passed before, and select its canaries.

        Raises:
            JudgeFaultError: The server fails the audit.
        """
        if not (store := self._audit_store):
            return
        url = self.session.url
        if (outcomes := store.get_server_outcomes(url)) is None:
            async with self._lock:
                log.info(f"Auditing the server at {url} on {len(store.cases)} edge cases.")
                answers = await request_audit_answers(self.session, store.cases)
                if failure := store.find_audit_failure(url, answers):
                    raise JudgeFaultError(failure)
            store.approve_server(url, answers)
            outcomes = answers["configured"]
        rows = build_annotation_table(self.session.rubric, "", outcomes).to_pylist()
        scored = [(case, row) for case, row in zip(store.cases, rows, strict=True) if not row["error"]]
        # Confident answers rarely change through noise, and short texts are cheap.
        scored.sort(key=lambda pair: (-round(pair[1]["confidence"] or 0, 1), len(pair[0].judged_text)))
        pairs = [(case, row["quality_score"]) for case, row in scored]
        self._ranked_cases = [sorted(pairs, key=lambda pair: pair[1]), sorted(pairs, key=lambda pair: -pair[1])]
        self._schedule_check(self._select_canaries(pair_count=2))

    def _select_canaries(self, pair_count: int) -> list[tuple[EdgeCase, int]]:
        extremes = [[it for it in ranked[:_ROTATION_LENGTH] if it[1] == ranked[0][1]] for ranked in self._ranked_cases]
        indices = range(self._check_count, self._check_count + pair_count)
        return list(dict.fromkeys(cases[index % len(cases)] for index in indices for cases in extremes))

    def _schedule_check(self, canaries: Sequence[tuple[EdgeCase, int]]) -> None:
        self._documents_until_check = WORK_PER_CANARY_WORK * len(canaries)
        self._characters_until_check = WORK_PER_CANARY_WORK * _count_characters(canaries)
        self.check_due.clear()

    def store_judgement(self, text_hash: str, text: str, judgement: Judgement) -> None:
        """Append the `judgement` of `text` to the current log, and set `check_due` when a check is due."""
        if self._fault:
            raise self._fault
        self._writer.append_records(JUDGEMENT_RECORD, [(text_hash, judgement)])
        if not self._audit_store:
            self.confirmed_judgements[text_hash] = judgement
            return
        self._log_judgements[text_hash] = judgement
        self._document_allowance += _MAX_CANARY_SHARE
        self._character_allowance += _MAX_CANARY_SHARE * len(text)
        self._documents_until_check -= 1
        self._characters_until_check -= len(text)
        if self._documents_until_check <= 0 and self._characters_until_check <= 0:
            self.check_due.set()

    def rotate_log(self) -> tuple[Path, dict[str, Judgement]]:
        """Close the current log without confirming it, start another, and return the closed log's path and records."""
        closed_log = self._writer.path, self._log_judgements
        self._writer.close()
        self._writer, self._log_judgements = LogWriter(self._log_directory, confirmed=self._audit_store is None), {}
        return closed_log

    async def _find_fault(self) -> str | None:
        """Request the canaries, and more edge cases if one differs slightly. Return a description of any fault."""
        rubric, canaries = self.session.rubric, self._select_canaries(pair_count=2)
        if len(canaries) > self._document_allowance or _count_characters(canaries) > self._character_allowance:
            canaries = self._select_canaries(pair_count=1)
        self._check_count += 1
        outcomes = await self.session.judge_texts([case.judged_text for case, _ in canaries])
        pairs = [(score, compute_score(rubric, it)) for (_, score), it in zip(canaries, outcomes, strict=True)]
        is_passed = all(is_score_match(*pair, rubric.scale) for pair in pairs)
        is_fatal = any((compute_score_distance(*pair, rubric.scale) or 0) > _FATAL_SCORE_DISTANCE for pair in pairs)
        if not is_passed and not is_fatal:
            extremes = [pair for ranked in self._ranked_cases for pair in ranked[:_RECHECK_CASES_PER_EXTREME]]
            additional = [pair for pair in dict.fromkeys(extremes) if pair not in canaries]
            outcomes += await self.session.judge_texts([case.judged_text for case, _ in additional])
            canaries += additional
        self.session.statistics.canaries += len(canaries)
        self._document_allowance -= len(canaries)
        self._character_allowance -= _count_characters(canaries)
        self._schedule_check(canaries)
        expected, actual = [score for _, score in canaries], [compute_score(rubric, it) for it in outcomes]
        if is_passed or (not is_fatal and is_same_judge(expected, actual, rubric.scale)):
            return None
        names = [case.name for case, _ in canaries]
        errors = [f"\n  {name}: {it}" for name, it in zip(names, outcomes, strict=True) if isinstance(it, str)]
        return format_mismatches(names, "audit", expected, "now", actual) + "".join(errors[:3])

    async def check_canaries(self) -> None:
        """Confirm the judgements since the last check if the server passes; an outage leaves them unconfirmed.

        Raises:
            JudgeFaultError: The check failed, and the judgements since the last check are set aside.
        """
        async with self._lock:
            self.check_due.clear()
            if not self._audit_store or not self._log_judgements or not self.session.available.is_set():
                return
            path, judgements = self.rotate_log()
            try:
                fault = await self._find_fault()
            except (OutageError, OverloadError):
                return
            if fault is None:
                confirm_log(path)
                self.confirmed_judgements |= judgements
                return
            later_path, later_judgements = self.rotate_log()
            count = len(judgements) + len(later_judgements)
            self._fault = JudgeFaultError(
                f"The server at {self.session.url} failed a canary check: it no longer scores edge cases as it did "
                f"in its audit.{fault}\nIts {count:,} judgements since the last "
                f"passed check are set aside in {self._log_directory / SET_ASIDE_DIRECTORY}. "
                "Repair the server and run again."
            )
            set_aside_log(path)
            set_aside_log(later_path)
            reason = f"A server failed a canary check, and its last {count:,} judgements were set aside."
            self._audit_store.revoke_server(self.session.url, reason)
            raise self._fault

    async def close(self) -> None:
        try:
            self._writer.close()
        finally:
            await self.session.close()
