"""One document: its text, its trace, the judge's probabilities and, for a duplicate, its match."""

from dataclasses import dataclass
from typing import Any

import orjson
from pydantic import Field

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.build.trace_spec import Step
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.explorer.listing import read_index_row
from ko_edu_dagster.explorer.parameters import Parameters
from ko_edu_dagster.explorer.text_diff import MAX_COMPARED_WORDS, TextDiff, compare_texts
from ko_edu_dagster.judge.fingerprints import get_judge_fingerprint
from ko_edu_dagster.judge.judgement_cache import hash_texts, look_up_judgements
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.lineage.search import DocumentLocation, find_by_id, get_searchable_partitions, read_stored_row
from ko_edu_dagster.lineage.trace import format_step, get_match_location, trace_location
from ko_edu_dagster.project.clusters import get_cluster_size
from ko_edu_dagster.project.corrections import find_corrected_score


class NotFoundError(KoEduError):
    """The project has no such document."""


class DocumentParameters(Parameters):
    id: str | None = None
    partition: str | None = None
    """With `rejected_row`, addresses a rejected row, which has no id."""
    rejected_row: int = Field(0, ge=0)


class CorrectionParameters(Parameters):
    id: str
    score: int | None = None
    """None undoes the correction."""


@dataclass(frozen=True)
class DuplicateMatch:
    values: dict[str, Any]
    """The match's row of the document index."""
    diff: TextDiff


def resolve_location(snapshot: Snapshot, parameters: DocumentParameters) -> DocumentLocation:
    """Return the row that `parameters` address, or raise NotFoundError."""
    if parameters.id is not None:
        if location := find_by_id(snapshot, parameters.id):
            return location
        raise NotFoundError(f"No document has the id {parameters.id!r}.")
    partition = AssetPartition("documents", parameters.partition)
    manifest = snapshot.get_manifest(partition) if partition in get_searchable_partitions(snapshot) else None
    if not manifest or parameters.rejected_row >= manifest.metadata["rejected"]:
        raise NotFoundError(f"{partition} has no rejected row with index {parameters.rejected_row}.")
    return DocumentLocation(partition, parameters.rejected_row, is_rejected=True)


def build_document_page(snapshot: Snapshot, location: DocumentLocation) -> dict[str, Any]:
    """Return the template context for the document or rejected row at `location`."""
    trace, record = trace_location(snapshot, location), read_stored_row(snapshot, location)
    steps = {step.asset: step for step in trace.steps}
    judged_chars = steps["truncated"].facts.get("judged_chars", 0) if "truncated" in steps else 0
    match, probabilities = None, {}
    if match_location := get_match_location(snapshot, trace):
        diff = compare_texts(record["text"], read_stored_row(snapshot, match_location)["text"])
        match = DuplicateMatch(read_index_row(snapshot, match_location), diff)
    if "annotations" in steps and steps["annotations"].facts:
        probabilities = _read_probabilities(snapshot, steps["annotations"], record["text"][:judged_chars])
    return {
        "values": read_index_row(snapshot, location),
        "record": record,
        "steps": [
            (
                step,
                format_step(snapshot.project, step),
                AssetPartition(step.asset, step.partition) in snapshot.graph.edges,
            )
            for step in trace.steps
        ],
        "judged_chars": judged_chars,
        "judge_mode": steps["annotations"].facts.get("judge_mode") if "annotations" in steps else None,
        "probabilities": probabilities,
        "correction": _describe_correction(snapshot, record["text"]) if judged_chars else None,
        "match": match,
        "duplicate_count": get_cluster_size(snapshot, trace.id) - 1 if trace.id and not match else 0,
        "max_compared_words": MAX_COMPARED_WORDS,
    }


def _describe_correction(snapshot: Snapshot, text: str) -> dict[str, Any]:
    """Return the `scores` that the user can choose and the `score` that is set, or the `error` of an invalid file."""
    scores = load_rubric(snapshot.project.get_judge_settings()).scale.scores
    try:
        return {"scores": scores, "score": find_corrected_score(snapshot.project, text), "error": None}
    except KoEduError as error:
        return {"error": str(error)}


def _read_probabilities(snapshot: Snapshot, step: Step, judged_text: str) -> dict[str, dict[str, float]]:
    """Return the probability of each value of each rubric field; empty unless the configured judge read them out."""
    judge = snapshot.project.get_judge_settings()
    fingerprint, manifest = (
        get_judge_fingerprint(judge),
        snapshot.get_manifest(AssetPartition(step.asset, step.partition)),
    )
    if step.facts["judge_mode"] != "readout" or not manifest or manifest.settings["judge"] != fingerprint:
        return {}
    stored = look_up_judgements(snapshot.project.judgements, fingerprint, hash_texts([judged_text])).judgements
    judgement = orjson.loads(next(iter(stored.values()), b"{}"))
    return {
        field.column: {
            str(bool(value)).lower() if field.type == "boolean" else str(value): probability / sum(probabilities)
            for value, probability in zip(field.values, probabilities, strict=True)
        }
        for field, probabilities in zip(load_rubric(judge).fields, judgement.get("probabilities", ()), strict=False)
    }
