from hypothesis import example, given
from hypothesis import strategies as st

from ko_edu_dagster.sources.streams import detect_encoding

# In UTF-8, most of these are valid CP949 too.
AMBIGUOUS_TEXT = st.text('ab {"\x00\x01\t\né·©°±²ü×§\xa0\xad')


@given(AMBIGUOUS_TEXT | st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")))
@example("©±")
def test_valid_utf8_is_never_decoded_as_cp949(text):
    # In UTF-16, a leading NUL completes the byte-order mark of UTF-32.
    for encoding in ("utf-8", "utf-8-sig", "utf-16")[: 2 if text.startswith("\0") else 3]:
        assert text.encode(encoding).decode(detect_encoding(text.encode(encoding))) == text


@given(st.text(st.characters(codec="cp949")))
def test_cp949_is_detected_regardless_of_the_other_characters(text):
    assert detect_encoding(f"{text}가".encode("cp949")) == "cp949"
