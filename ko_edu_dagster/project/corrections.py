"""`corrections.jsonl`: scores that the user sets in place of the judge's. Each is keyed by a hash of the whole text."""

import json
from dataclasses import dataclass
from typing import Any

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.project.partitions import get_source_partitions
from ko_edu_dagster.project.project import Project, ProjectPath
from ko_edu_dagster.project.stored_outputs import find_row, get_readable_manifest
from ko_edu_dagster.utils.atomic_write import write_text
from ko_edu_dagster.utils.hashing import hash_json

CORRECTIONS_NAME = "corrections.jsonl"
_LOCK = "corrections"


@dataclass(frozen=True)
class Correction:
    record: dict[str, Any]
    """The line: `id`, `score`, any keys of the user's own and, once resolved, `text_hash` and `char_count`."""
    line_number: int

    @property
    def score(self) -> int:
        return int(self.record["score"])

    @property
    def text_hash(self) -> str | None:
        return self.record.get("text_hash")


def _validate_score(project: Project, score: object) -> None:
    score_range = load_rubric(project.get_judge_settings()).scale
    if isinstance(score, bool) or score not in score_range.scores:
        raise KoEduError(f"score={score!r} is not an integer from {score_range.lowest} to {score_range.highest}.")


def _parse_line(project: Project, line: str) -> dict[str, Any]:
    record = json.loads(line)
    if not (isinstance(record, dict) and isinstance(record.get("id"), str) and "score" in record):
        raise KoEduError('Expected an object such as {"id": "web:17", "score": 1}.')
    if "text_hash" in record and not (
        isinstance(record["text_hash"], str) and isinstance(record.get("char_count"), int)
    ):
        raise KoEduError(
            "`text_hash` needs the `char_count` that was written with it. Remove both to look up `id` again."
        )
    _validate_score(project, record["score"])
    return record


def read_corrections(project: Project) -> list[Correction]:
    """Return the corrections in file order. Raises KoEduError, naming the line, if one is invalid."""
    path = project.root / CORRECTIONS_NAME
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n") if path.exists() else []
    except UnicodeDecodeError:
        raise KoEduError(f"{path} is not UTF-8. Save it again as UTF-8.") from None
    corrections = []
    for line_number, line in enumerate(lines, 1):
        try:
            if line.strip():
                corrections.append(Correction(_parse_line(project, line), line_number))
        except (json.JSONDecodeError, KoEduError) as error:
            raise KoEduError(f"{path}, line {line_number}: {getattr(error, 'msg', error)}") from None
    return corrections


def hash_corrections(project: Project) -> str | None:
    """Return a hash of the effective corrections, or None if there are none. The last for each text applies."""
    scores = {item.text_hash or item.record["id"]: item.score for item in read_corrections(project)}
    return hash_json(scores) if scores else None


def get_text_key(text: str) -> dict[str, Any]:
    """Return the values by which a correction identifies the document with `text`."""
    from ko_edu_dagster.judge.judgement_cache import hash_texts

    return {"text_hash": hash_texts([text])[0], "char_count": len(text)}


def find_corrected_score(project: Project, text: str) -> int | None:
    """Return the score that the user has set for `text`, or None."""
    corrections = read_corrections(project)
    text_hash = corrections and get_text_key(text)["text_hash"]
    return next((item.score for item in reversed(corrections) if item.text_hash == text_hash), None)


def _look_up_text_key(snapshot: Snapshot, document_id: str) -> dict[str, Any]:
    import numpy as np

    from ko_edu_dagster.project.document_lookup import read_parquet_rows

    truncated = AssetPartition("truncated", document_id.partition(":")[0])
    manifest = get_readable_manifest(snapshot, truncated) if truncated in snapshot.graph.edges else None
    for name in manifest.files if manifest else ():
        if location := find_row(snapshot.store.root / name, ["part", "row"], id=document_id):
            documents = get_source_partitions(snapshot.project.sources[truncated.source], "documents")[location["part"]]
            (table,) = read_parquet_rows(
                snapshot.store.get_table_path(documents), np.array([location["row"]]), ["text"]
            )
            return get_text_key(table["text"][0].as_py())
    raise KoEduError(
        f"No document with id={document_id!r} was sampled for the judge, so there is no label to correct. "
        "`ko-edu trace` shows a document's id and whether it was judged."
    )


def _write_records(project: Project, records: list[dict[str, Any]]) -> None:
    lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    write_text(project.root / CORRECTIONS_NAME, "".join(lines))


def _resolve_records(snapshot: Snapshot, corrections: list[Correction]) -> list[dict[str, Any]]:
    records = []
    for item in corrections:
        try:
            records.append(item.record | ({} if item.text_hash else _look_up_text_key(snapshot, item.record["id"])))
        except KoEduError as error:
            raise KoEduError(f"{CORRECTIONS_NAME}, line {item.line_number}: {error}") from None
    return records


def resolve_corrections(project: Project) -> None:
    """Add `text_hash` to each line that names its document by `id` alone, so that it survives a change of ids."""
    with project.store.lock(_LOCK):
        corrections = read_corrections(project)
        if not all(item.text_hash for item in corrections):
            _write_records(project, _resolve_records(Snapshot(project), corrections))


def set_correction(document_id: str, score: int | None, *, project: ProjectPath = None) -> None:
    """Set the score of a judged document in the data set, or undo that. The judge's own answer is not changed.

    Args:
        document_id: The id of a document that was sampled for the judge.
        score: An integer on the rubric's scale; None removes the document's correction.
        project: The project directory; default: found as the command finds it.

    Raises:
        KoEduError: The document was not sampled for the judge, or `score` is out of range.
    """
    loaded_project = Project(project)
    if score is not None:
        _validate_score(loaded_project, score)
    with loaded_project.store.lock(_LOCK):
        key = _look_up_text_key(Snapshot(loaded_project), document_id)
        records = [
            item.record
            for item in read_corrections(loaded_project)
            if (item.text_hash != key["text_hash"] if item.text_hash else item.record["id"] != document_id)
        ]
        _write_records(
            loaded_project, records + ([] if score is None else [{"id": document_id, "score": score, **key}])
        )
