import pyarrow as pa
import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.metrics.score_range import ScoreRange

WORDING = "평가하세요. {중괄호}\n<EXAMPLE>\ncontent_value, critical_dependency_missing, noncritical_damage, confidence"


def test_the_shipped_rubrics_never_change():
    rubrics = [load_rubric(JudgeSettings(rubric=name)) for name in ("ko-edu", "three-axis")]
    assert [rubric.digest for rubric in rubrics] == [
        "1f59b8359863f0cbef5c63700f55ed9e",
        "4f77fd6b85235883627a1106fa75c3d3",
    ]
    assert [rubric.scale for rubric in rubrics] == [ScoreRange(0, 4), ScoreRange(1, 5)]


def test_a_critical_error_caps_the_score_and_three_axis_takes_the_minimum():
    ko_edu, three_axis = (load_rubric(JudgeSettings(rubric=name)).rule for name in ("ko-edu", "three-axis"))
    assert [ko_edu.compute_score({"content_score": score, "critical_error": True}) for score in range(5)] == [
        0,
        1,
        2,
        2,
        2,
    ]
    assert ko_edu.compute_score({"content_score": 4, "critical_error": False, "noncritical_error": True}) == 4
    assert three_axis.compute_score({"content_score": 5, "language_score": 2, "orthography_score": 4}) == 2


def test_a_prompt_file_keeps_the_fields_and_ignores_line_endings(tmp_path):
    (tmp_path / "unix.txt").write_bytes(WORDING.encode())
    (tmp_path / "windows.txt").write_bytes((WORDING + "\n").replace("\n", "\r\n").encode("utf-8-sig"))
    unix, windows = (load_rubric(JudgeSettings(prompt=str(tmp_path / name))) for name in ("unix.txt", "windows.txt"))
    assert unix.prompt == WORDING
    assert unix.digest == windows.digest != load_rubric(JudgeSettings()).digest
    assert unix.columns == ("content_score", "critical_error", "noncritical_error")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (WORDING.replace("<EXAMPLE>", "").encode(), "not 0 times"),
        ((WORDING + "<EXAMPLE>").encode(), "not 2 times"),
        (WORDING.encode("cp949"), "not UTF-8"),
    ],
)
def test_an_unusable_prompt_is_refused(tmp_path, content, message):
    (tmp_path / "prompt.txt").write_bytes(content)
    with pytest.raises(KoEduError, match=message):
        load_rubric(JudgeSettings(prompt=str(tmp_path / "prompt.txt")))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("prompt =", "format = 2\nprompt =", "Upgrade ko-edu"),
        ("prompt =", "prompt", "not valid TOML"),
        ('"mean"', '"median"', "score: combine"),
        ('["clarity", "depth"]', '["style"]', "score.of"),
        ("rude = 1", "depth = 1", "score.cap"),
        ("highest = 3", "highest = 1", "lowest < highest"),
        ('key = "depth"', 'key = "depth", column = "text"', "already has a column text"),
        *(('key = "depth"', f'key = "{name}"', f"already has a column {name}") for name in ("rank", "part", "order")),
        ('key = "depth"', 'key = "clarity"', "same key"),
        ('key = "depth"', 'name = "depth"', "field: number 2: key: missing; field: number 2: name: unknown here"),
        ('key = "depth"', 'key = "how deep"', "only letters, digits"),
        ('["clarity", "depth"]', '"depth"', "of: it must be a list"),
    ],
)
def test_an_invalid_rubric_is_reported(custom_rubric, old, new, message):
    custom_rubric.write_text(custom_rubric.read_text().replace(old, new))
    with pytest.raises(KoEduError, match=message):
        load_rubric(JudgeSettings(rubric=str(custom_rubric)))


def test_violations_counts_rows_out_of_range_or_against_the_rule():
    valid_rows = [(4, 4, False), (2, 4, True), (3, 3, None), (None, None, None)]
    invalid_rows = [(4, 4, True), (4, 4, True), (5, 5, False), (1, None, False), (None, 2, False)]
    columns = dict(
        zip(
            ["quality_score", "content_score", "critical_error"],
            zip(*valid_rows, *invalid_rows, strict=True),
            strict=True,
        )
    )
    table = pa.table(columns | {"noncritical_error": pa.nulls(9, pa.bool_())})
    assert load_rubric(JudgeSettings()).count_violations(table) == len(invalid_rows)
