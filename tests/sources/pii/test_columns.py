import datetime

import pyarrow as pa
import pytest

from ko_edu_dagster.sources.pii import mask_column
from ko_edu_dagster.sources.pii.kinds import ACCOUNT_NUMBER, EMAIL, PHONE

ADDRESS = "hong@example.com"
RECORD = pa.struct([("by", pa.list_(pa.struct([("mail", pa.string())]))), ("count", pa.int32())])


@pytest.mark.parametrize(
    ("data_type", "make_value"),
    [
        (pa.string(), lambda text: text),
        (pa.string_view(), lambda text: text),
        (pa.dictionary(pa.int8(), pa.string()), lambda text: text),
        (pa.list_(pa.string()), lambda text: [text, None, "a"]),
        (pa.large_list(pa.list_(pa.large_string())), lambda text: [[], None, [text]]),
        (pa.list_(pa.string(), 2), lambda text: ["a", text]),
        (pa.map_(pa.string(), pa.string()), lambda text: [(text, "a"), ("b", text)]),
        (RECORD, lambda text: {"by": [{"mail": text}, None], "count": 3}),
    ],
)
def test_nested_strings_are_masked_and_type_nulls_and_slices_are_preserved(data_type, make_value):
    def make_array(text):
        return pa.array([make_value("skipped"), make_value(text), None, make_value("plain")], data_type).slice(1)

    masked = mask_column(pa.chunked_array([make_array(ADDRESS), make_array(ADDRESS).slice(3), make_array(ADDRESS)]))
    masked.validate(full=True)
    assert (masked.type, masked.to_pylist()) == (data_type, make_array(EMAIL).to_pylist() * 2)


def test_column_and_field_names_act_as_labels():
    values = pa.array(["123-456-789012"])
    assert mask_column(values, "bank_account").to_pylist() == [ACCOUNT_NUMBER]
    assert mask_column(values, "sku").equals(values)
    assert mask_column(pa.array([{"writer_phone": "555-0199"}])).to_pylist() == [{"writer_phone": PHONE}]


@pytest.mark.parametrize("data_type", [pa.int64(), pa.float64(), pa.decimal128(20, 0)])
def test_number_that_is_personal_data_becomes_null(data_type):
    values = pa.array([8503152345678, 1012345678, 1703151234567, None]).cast(data_type)
    assert mask_column(values, "value").to_pylist() == [None, 1012345678, 1703151234567, None]
    assert mask_column(values, "phone")[1].as_py() is None


def test_json_stays_valid_and_other_values_keep_their_spelling():
    texts = ['{"a":  1.50, "n": 1234567}', '{"\\uacc4\\uc88c": 123456789012, "to": ["hong@example.com"]}', None]
    masked = mask_column(pa.array(texts, pa.json_()))
    assert masked.to_pylist() == [texts[0], f'{{"계좌": "{ACCOUNT_NUMBER}", "to": ["{EMAIL}"]}}', None]


@pytest.mark.parametrize("value", [None, True, 0.5, 2**63 - 1, b"\xff", datetime.date(2024, 3, 15), {}])
def test_other_types_are_unchanged(value):
    assert mask_column(pa.array([value])).equals(pa.array([value]))
