"""Convert manifests of earlier formats when they are read. The files themselves are not rewritten."""

from ko_edu_dagster.utils.versioned_json import Record

_FORMAT_1_SETTINGS_KEYS = {
    "the code": "code_version",
    "the input files": "input_files",
    "the order of sources": "source_order",
    "the judge's window": "judge_window",
    "the judge": "judge",
    "the judges": "judges",
    "the combining rule": "combining_rule",
    "the test ids": "test_ids",
    "the test sources": "test_sources",
    "the sources": "sources",
    "the scale": "score_range",
}
_FORMAT_1_METADATA_KEYS = {
    "to retry": "retryable_count",
    "documents a second": "documents_per_second",
    "left out as near a test document": "near_test_count",
}
_FORMAT_1_INAPPLICABLE_CHECK_DETAILS = ("Too few documents to tell.", "Not a dump that follows others.")


def _migrate_format_1(record: Record) -> Record:
    """Format 1 had English prose as keys, and recorded a check that did not apply as passed."""
    return {
        "settings": {_FORMAT_1_SETTINGS_KEYS.get(key, key): value for key, value in record["settings"].items()},
        "inputs": record["inputs"],
        "files": record["files"],
        "metadata": {
            _FORMAT_1_METADATA_KEYS.get(key, key.replace(" ", "_")): value for key, value in record["facts"].items()
        },
        "checks": [
            {key: check[key] for key in ("name", "passed", "detail")}
            for check in record["checks"]
            if check["detail"] not in _FORMAT_1_INAPPLICABLE_CHECK_DETAILS
        ],
        "notes": record["notes"],
        "built_at": record["built_at"],
    }


MANIFEST_MIGRATIONS = (_migrate_format_1,)
MANIFEST_FORMAT = len(MANIFEST_MIGRATIONS) + 1
