"""Descriptions of the columns that several assets share."""

from ko_edu_dagster.judge.rubric import Rubric

ID_COLUMN = {"id": ("string", "`SOURCE:ID`, from the input's id or else a hash of the text; a repeat ends in `~2`")}
SOURCE_COLUMN = {"source": ("string", "The source's name")}
TEXT_COLUMNS = {"url": ("string", "The URL that the input gives"), "text": ("string", "The whole text")}
LOCATION_COLUMNS = {"part": ("int", "Its part of `documents`"), "row": ("int", "Its row index in that part")}
TRUNCATION_COLUMNS = {
    "char_count": ("int", "Characters in the whole text"),
    "token_count": ("int", "The judge's tokens in the whole text"),
    "judged_chars": ("int", "Characters sent to the judge"),
}
TEXT_HASH_COLUMN = {"text_hash": ("string", "A hash of the text sent to the judge")}
JUDGE_MODE_COLUMN = {"judge_mode": ("string", "readout, generate or builtin")}
RANDOM_SAMPLE_COLUMN = "is_random_sample"
"""Present only with `select = "uncertain"`: false for a document that was sampled for being near the threshold."""
CORRECTION_MODE = "correction"
"""The `judge_mode` of a row of the data set whose score the user set."""
ERROR_COLUMN = {"error": ("string", "Why there is no score")}


def get_judgement_columns(rubric: Rubric) -> dict[str, tuple[str, str]]:
    """Return the columns of a judgement under `rubric`."""
    return {
        "quality_score": ("int", f"The rubric's combined score, {rubric.scale.lowest} to {rubric.scale.highest}"),
        "expected_score": ("float", "The score before rounding; null in generate mode"),
        "confidence": ("float", "The judge's confidence, 0 to 1"),
        "annotation_model": ("string", "The model that judged"),
        **JUDGE_MODE_COLUMN,
        **{
            field.column: ("bool" if field.type == "boolean" else "int", f"The judge's answer to `{field.key}`")
            for field in rubric.fields
        },
    }
