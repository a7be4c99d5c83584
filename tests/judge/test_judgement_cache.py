import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.judgement_cache import (
    FAILURE_RECORD,
    JUDGEMENT_RECORD,
    find_retryable,
    hash_texts,
    look_up_judgements,
    set_aside_judgements,
)
from ko_edu_dagster.judge.judgement_log import LogWriter, confirm_log, set_aside_log

HASHES = hash_texts(list("abcdef"))


def write_log(directory, value="first", confirmed=True):
    with LogWriter(directory / "judge", confirmed=confirmed) as writer:
        writer.append_records(JUDGEMENT_RECORD, ((key, value) for key in HASHES))
    return writer.path


def read_values(directory, fingerprint="judge"):
    judgements = look_up_judgements(directory, fingerprint, HASHES).judgements
    return [judgements[key].decode().strip('" ') if key in judgements else None for key in HASHES]


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255), st.booleans())
def test_corruption_invalidates_only_the_affected_record(relative_offset, byte, is_truncated):
    with tempfile.TemporaryDirectory() as name:
        path = write_log(Path(name))
        data = bytearray(path.read_bytes())
        offset, record_length = int(relative_offset * len(data)), len(data) // len(HASHES)
        data[offset] = byte
        path.write_bytes(data[:offset] if is_truncated else data)
        values = read_values(Path(name))
    assert values.pop(offset // record_length) in ("first", None)
    assert set(values[: offset // record_length] if is_truncated else values) <= {"first"}


def test_the_earliest_judgement_takes_precedence_and_fingerprints_are_separate(tmp_path):
    write_log(tmp_path)
    write_log(tmp_path, "second")
    assert read_values(tmp_path) == ["first"] * 6
    assert read_values(tmp_path, "other") == [None] * 6


def test_a_reader_sees_each_record_as_it_is_written(tmp_path):
    with LogWriter(tmp_path / "judge") as writer:
        for index, key in enumerate(HASHES):
            assert read_values(tmp_path).count("value") == index
            writer.append_records(JUDGEMENT_RECORD, [(key, "value")])


def test_a_judgement_ends_the_retries(tmp_path):
    with LogWriter(tmp_path / "judge") as writer:
        writer.append_records(FAILURE_RECORD, [(HASHES[0], "two\nlines")])
    assert find_retryable(tmp_path, "judge", HASHES[:2]).tolist() == [True, False]
    write_log(tmp_path)
    assert not find_retryable(tmp_path, "judge", HASHES).any()


def test_an_unconfirmed_log_is_listed_in_write_order_and_used_only_once_confirmed(tmp_path):
    first_path, second_path = write_log(tmp_path, confirmed=False), write_log(tmp_path, "second", confirmed=False)
    unconfirmed = look_up_judgements(tmp_path, "judge", HASHES[::-1]).unconfirmed
    assert {path: list(records) for path, records in unconfirmed.items()} == {first_path: HASHES}
    assert read_values(tmp_path) == [None] * 6
    set_aside_log(first_path)
    confirm_log(second_path)
    assert read_values(tmp_path) == ["second"] * 6
    assert len(list(tmp_path.rglob("*.log"))) == 2


def test_a_tombstone_hides_existing_records_but_not_later_ones(tmp_path):
    path = write_log(tmp_path)
    content = path.read_bytes()
    write_log(tmp_path, "unconfirmed", confirmed=False)
    assert [set_aside_judgements(tmp_path, "judge", HASHES[:2]) for _ in range(2)] == [2, 0]
    assert read_values(tmp_path) == [None] * 2 + ["first"] * 4
    assert not look_up_judgements(tmp_path, "judge", HASHES).unconfirmed
    write_log(tmp_path, "second")
    assert read_values(tmp_path) == ["second"] * 2 + ["first"] * 4
    assert path.read_bytes() == content


def test_a_newer_format_is_rejected(tmp_path):
    write_log(tmp_path).with_name("later.v2.log").touch()
    with pytest.raises(KoEduError, match="newer ko-edu"):
        read_values(tmp_path)
