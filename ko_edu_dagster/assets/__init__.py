"""The pipeline. Each asset is one module here, registered in `ASSETS`; `docs/extending.md` shows how to add one."""

from ko_edu_dagster.assets.annotations import materialize_annotations
from ko_edu_dagster.assets.classifier import materialize_classifier
from ko_edu_dagster.assets.decontaminated import find_contaminated_documents
from ko_edu_dagster.assets.deduplicated import materialize_deduplicated
from ko_edu_dagster.assets.documents import materialize_documents
from ko_edu_dagster.assets.evaluation_sets import materialize_evaluation_sets
from ko_edu_dagster.assets.export import materialize_export
from ko_edu_dagster.assets.filtered import materialize_filtered
from ko_edu_dagster.assets.judge_agreement import materialize_judge_agreement
from ko_edu_dagster.assets.judge_audit import materialize_judge_audit
from ko_edu_dagster.assets.report import materialize_report
from ko_edu_dagster.assets.scores import materialize_scores
from ko_edu_dagster.assets.signatures import materialize_signatures
from ko_edu_dagster.assets.splits import materialize_splits
from ko_edu_dagster.assets.truncated import materialize_truncated

ASSETS = [
    materialize_documents,
    materialize_signatures,
    materialize_deduplicated,
    materialize_evaluation_sets,
    find_contaminated_documents,
    materialize_truncated,
    materialize_judge_audit,
    materialize_annotations,
    materialize_judge_agreement,
    materialize_splits,
    materialize_classifier,
    materialize_scores,
    materialize_filtered,
    materialize_export,
    materialize_report,
]
"""Assets are built in this order as far as their dependencies allow, and row filters apply in this order."""
