import json

from ko_edu_dagster.build.manifest_store import Manifest, ManifestStore
from ko_edu_dagster.build.partition import AssetPartition
from tests.projects import build_all, make_project, make_rows

FORMAT_1_MANIFEST = {
    "format": 1,
    "settings": {"the code": 1, "the judge": "abc", "the combining rule": "def"},
    "inputs": {"truncated/a": "123"},
    "files": {"build/annotations/a.0000/annotations.parquet": "456"},
    "facts": {"judged": 7, "to retry": 1, "cache hits": 2, "documents a second": 3.5, "scores": {"0": 7}},
    "checks": [
        {"name": "scores_obey_the_rubric", "passed": True, "detail": "0 are out of range.", "blocking": True},
        {
            "name": "scores_have_not_drifted",
            "passed": True,
            "detail": "Not a dump that follows others.",
            "blocking": False,
        },
    ],
    "notes": ["A note."],
    "built_at": "2027-01-01T00:00:00+00:00",
}


def test_a_format_1_manifest_is_read_with_identifiers_as_keys(tmp_path):
    store, shard = ManifestStore(tmp_path), AssetPartition("annotations", "a/0000")
    store.get_directory(shard).mkdir(parents=True)
    (store.get_directory(shard) / "manifest.json").write_text(json.dumps(FORMAT_1_MANIFEST))
    assert store.read_manifest(shard) == Manifest(
        settings={"code_version": 1, "judge": "abc", "combining_rule": "def"},
        inputs=FORMAT_1_MANIFEST["inputs"],
        files=FORMAT_1_MANIFEST["files"],
        metadata={"judged": 7, "retryable_count": 1, "cache_hits": 2, "documents_per_second": 3.5, "scores": {"0": 7}},
        checks=[{"name": "scores_obey_the_rubric", "passed": True, "detail": "0 are out of range."}],
        notes=["A note."],
        built_at=FORMAT_1_MANIFEST["built_at"],
    )


def test_new_manifests_have_format_2_and_only_identifiers_as_keys(tmp_path):
    build_all(make_project(tmp_path, {"a": make_rows("a", 30)}))
    manifests = [json.loads(path.read_text()) for path in tmp_path.glob("build/**/manifest.json")]
    assert {manifest["format"] for manifest in manifests} == {2}
    assert all(key.isidentifier() for manifest in manifests for key in manifest["settings"] | manifest["metadata"])
