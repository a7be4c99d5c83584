"""Select with Polars the few texts that can hold personal data. Only those reach the exact rules, which need Python."""

import re

import polars as pl

from ko_edu_dagster.sources.pii import contact_numbers, identity_numbers
from ko_edu_dagster.sources.pii.contact_numbers import BIRTH_DATE, REDACTED_DIGITS
from ko_edu_dagster.sources.pii.normalization import DASHES, DOTS, SPACES, SPELLED_AT, SPELLED_MOBILE_PREFIX

_DIGIT = "[0-9０-９]"
_DIGIT_OR_REDACTED = f"[0-9０-９＊{REDACTED_DIGITS}]"
_ESCAPE = r"%(?:25)?[0-9A-Fa-f]{2}|&#?[0-9A-Za-z]{2,6};|\\[nrt]"
_SEPARATOR = rf"(?:[\-./_~+|\\ \n()\]（）／{DASHES}{SPACES}{DOTS}]|{_ESCAPE})"
_ADDRESS_OR_SPELLED_NUMBER = "|".join(
    [
        rf"(?:[@＠]|%(?:25)?40|&(?:amp;)?(?:#0*64|#[xX]0*40|commat);|\\u0040|{SPELLED_AT}) ?[A-Za-z0-9Ａ-ｚ０-９&%]",
        rf"(?:{SPELLED_MOBILE_PREFIX}){_SEPARATOR}{{0,3}}[0-9공영일이삼사오육칠팔구Ooㅇ]{{4}}",
        "(?:%3[0-9]|&#(?:4[89]|5[0-7]|x3[0-9]);){3}",
    ]
)
_LONG_NUMBER = "|".join(
    [
        rf"{_DIGIT}{{3}}(?:{_SEPARATOR}{{0,5}}|[A-Za-z]){_DIGIT_OR_REDACTED}{{4}}",
        rf"{_DIGIT}{{2}}{_SEPARATOR}{{1,5}}{_DIGIT}{_DIGIT_OR_REDACTED}{{4}}",
        rf"[+＋]{_DIGIT}(?:{_SEPARATOR}*{_DIGIT}){{8}}",
    ]
)
_UNLABELLED_FORMAT = "|".join(
    [
        r"(?:^|[^0-9])(?:0[1-8]|(?:00)?82)(?:[^0-9A-Za-z]{0,5}[0-9]){7}|\+ ?[1-9]|1[568][0-9]{2} ?- ?[0-9]{4}",
        rf"(?:^|[^0-9])(?:19|20)?{BIRTH_DATE}[^0-9]{{0,5}}[1-8]{_DIGIT_OR_REDACTED}{{6}}(?:[^0-9]|$)",
        rf"(?:^|[^0-9A-Za-z])[3-69][0-9]{{3}}(?:[^0-9A-Za-z]{{0,3}}{_DIGIT_OR_REDACTED}){{11}}",
        "[0-9]{2}-[0-9]{6}-[0-9]{2}|P[0-9]{12}|[A-Z][0-9]{3}[A-Z][0-9]{4}",
        f"[！-～{DASHES}{SPACES}{DOTS}]|{_ESCAPE}",
    ]
)
# Polars has no lookaround, and a pattern without it matches a superset.
_LOOKAROUND = re.compile(r"\(\?<?[!=][^()]*\)")
_LABEL = _LOOKAROUND.sub("", f"(?i:{contact_numbers.LABEL_WORDS}|{identity_numbers.LABEL_WORDS})")


def find_candidate_rows(texts: pl.Series, label: str = "") -> pl.Series:
    """Return the indices of the `texts` that may hold personal data when `label` precedes each."""
    rows = texts.str.contains(f"{_ADDRESS_OR_SPELLED_NUMBER}|{_LONG_NUMBER}").arg_true()
    if rows.is_empty() or re.search(_LABEL, f"{label}: "):
        return rows
    candidates = texts.gather(rows)
    patterns = (_ADDRESS_OR_SPELLED_NUMBER, _UNLABELLED_FORMAT, _LABEL)
    return rows.filter(pl.select(pl.any_horizontal(map(candidates.str.contains, patterns))).to_series())
