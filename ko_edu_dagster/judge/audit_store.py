"""Persist passed audits: the judge's reference answers, and the answers of each server that may label.

A failed audit is never stored, so the next run repeats its requests.
"""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from ko_edu_dagster.judge.audit_criteria import AuditAnswers, evaluate_audit
from ko_edu_dagster.judge.edge_cases import load_edge_cases
from ko_edu_dagster.judge.fingerprints import GREEDY, SET_ASIDE_DIRECTORY, get_judge_fingerprint
from ko_edu_dagster.judge.judgement import Outcome
from ko_edu_dagster.judge.judgement_cache import hash_texts, look_up_judgements
from ko_edu_dagster.judge.judgement_log import translate_write_errors
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.utils.hashing import hash_json
from ko_edu_dagster.utils.versioned_json import CorruptRecordError, read_record, write_record


class AuditStore:
    """The passed audits of the judge in `settings` on its edge cases, in a file under `cache_directory`."""

    def __init__(self, settings: JudgeSettings, cache_directory: Path) -> None:
        self.cases = load_edge_cases(settings)
        self._settings, self._cache_directory = settings, cache_directory
        self._fingerprint = get_judge_fingerprint(settings)
        self._text_hashes = hash_texts([case.judged_text for case in self.cases])
        self._path = cache_directory / self._fingerprint / f"audit-{hash_json(self._text_hashes)}.json"

    def _get_server_key(self, url: str) -> str:
        # The managed engine gets a new port on each start.
        return "engine" if self._settings.kind == "vllm" else hash_json(url)

    def _read_cached_outcomes(self, fingerprint: str) -> list[Outcome]:
        judgements = look_up_judgements(self._cache_directory, fingerprint, self._text_hashes).judgements
        return [orjson.loads(judgements[key]) if key in judgements else "not cached" for key in self._text_hashes]

    def _read(self) -> dict[str, Any]:
        """Return the stored record, or an empty one if its reference answers fail the current criteria."""
        record = None
        with suppress(CorruptRecordError):
            record = read_record(self._path)
        if record is None:
            # Projects created by ko-edu 0.1 hold their audit's answers as ordinary judgements.
            generate_fingerprint = get_judge_fingerprint(self._settings, GREEDY)
            configured = self._read_cached_outcomes(self._fingerprint)
            generated = self._read_cached_outcomes(generate_fingerprint)
            is_complete = "not cached" not in configured + generated
            record = {"reference": {"configured": configured, "generated": generated} if is_complete else None}
        if not record["reference"] or evaluate_audit(self._settings, self.cases, record["reference"]).failure:
            record = {"reference": None}
        return {"servers": {}, "revocations": {}, **record}

    def _write(self, record: dict[str, Any]) -> None:
        with translate_write_errors(self._path.parent):
            write_record(self._path, record)

    def get_reference(self) -> AuditAnswers | None:
        """Return the answers of the judge's first passed audit, if any."""
        reference: AuditAnswers | None = self._read()["reference"]
        return reference

    def get_server_outcomes(self, url: str) -> list[Outcome] | None:
        """Return the outcomes with which the server at `url` passed, or None if it needs an audit."""
        outcomes: list[Outcome] | None = self._read()["servers"].get(self._get_server_key(url))
        return outcomes

    def find_audit_failure(self, url: str, answers: AuditAnswers) -> str | None:
        """Return why the `answers` of the server at `url` fail, and why its approval was revoked; None if they pass."""
        record = self._read()
        result = evaluate_audit(self._settings, self.cases, answers, reference=record["reference"], server_url=url)
        revocation = record["revocations"].get(self._get_server_key(url))
        return f"{revocation} {result.failure}" if result.failure and revocation else result.failure

    def approve_server(self, url: str, answers: AuditAnswers) -> None:
        """Record that the server at `url` passed with `answers`, which become the reference if there is none."""
        record, key = self._read(), self._get_server_key(url)
        record["servers"][key] = answers["configured"]
        record["revocations"].pop(key, None)
        self._write(record | {"reference": record["reference"] or answers})

    def revoke_server(self, url: str, reason: str) -> None:
        """Require a new audit of the server at `url`. If that audit fails, its message starts with `reason`."""
        record, key = self._read(), self._get_server_key(url)
        record["servers"].pop(key, None)
        record["revocations"][key] = reason
        self._write(record)

    def set_aside(self) -> None:
        """Withdraw the reference answers and every server's approval."""
        with translate_write_errors(self._path.parent):
            write_record(self._path.parent / SET_ASIDE_DIRECTORY / f"audit-{time.time_ns()}.json", self._read())
        self._write({"reference": None})
