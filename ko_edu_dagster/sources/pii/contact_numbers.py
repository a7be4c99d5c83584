"""Find phone numbers and resident registration numbers."""

import re
from collections.abc import Iterator

from ko_edu_dagster.sources.pii.context import (
    LIST_SEPARATOR,
    OTHER_LABEL,
    UNIT,
    compute_weighted_sum,
    extract_digits,
    get_context,
)
from ko_edu_dagster.sources.pii.kinds import PHONE, RESIDENT_NUMBER, Span

REDACTED_DIGITS = "*xX○●×"
"""The characters that authors substitute for part of a number."""

# Markdown escapes a dash with a backslash, and a query string encodes a space as a plus.
_GAP = r"(?:[ \\]{0,2}-\n?[ ]{0,2}|[ ]?\.[ ]?|[ ]?\)[ ]?-?|[ ]{1,2})"
_MOBILE_GAP = r"(?:[ ]?[/_~+|\n][ ]?|[ ]{1,4}|-)"
_AREA_CODE = r"(?:1[016789]|2|3[1-3]|4[1-4]|5[1-5]|6[0-4]|[78]0|50\d?|303)"
_SUBSCRIBER = rf"\d{{3,4}}{_GAP}?\d{{4}}(?:~\d{{1,4}}|-\d\d?(?!\d))?"
BIRTH_DATE = r"\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_RESIDENT_DASH = r"[ \\]{0,2}-\n?[ ]{0,2}"
_SERIAL = rf"[1-8][\d{REDACTED_DIGITS}]{{6}}"
_NUMBER_RUN = re.compile(rf"[0-9+(\[][-0-9+./_~|\\ \n()\]{REDACTED_DIGITS}]{{6,}}")
_NUMBER = re.compile(
    rf"""(?<!\d)(?:(?<!\d-)(?:
        (?P<resident>{BIRTH_DATE}(?:{_RESIDENT_DASH}|[ ]{{1,2}}|[_+\n])?{_SERIAL})
      | (?P<phone>
            (?:[(\[]0{_AREA_CODE}[)\]][ -]?|0{_AREA_CODE}{_GAP}?){_SUBSCRIBER}
          | 010{_MOBILE_GAP}\d{{4}}{_MOBILE_GAP}\d{{4}}
          | (?:\(\+?82\)[ -]?|\+[ ]?82{_GAP}?|(?:00)?82-|82(?=[ ]?10))(?:\(0\)[ -]?|0)?
            (?:\(0?{_AREA_CODE}\)[ -]?|{_AREA_CODE}{_GAP}?){_SUBSCRIBER}
          | \+[1-9]\d{{0,2}}[ -](?:\(\d{{1,4}}\)[ -]?|\d{{1,4}}[ -])
            (?:\d{{2,4}}[ -]\d{{4}}|\d{{6,8}}|\d{{3}}[ -]\d{{3}})
          | \+[1-9]\d{{0,2}}[ -]?\d{{10}}(?![.,]\d)
        )
      | (?P<service>1(?:5(?:22|33|44|51|55|66|77|88|99)|6(?:00|11|44|55|6[0168]|70|88)|8(?:00|11|33|55|66|77|99))
            [ ]?-[ ]?\d{{4}})
      | (?P<resident_variant>
            (?:19|20)?{BIRTH_DATE}(?:{_RESIDENT_DASH}|[ ]?[./|~_ ][ ]?)?{_SERIAL}
          | (?:19|20)?\d\d[-./ ][01]\d[-./ ][0-3]\d(?:{_RESIDENT_DASH}|[./ ]){_SERIAL}
          | \d{{6}}{_RESIDENT_DASH}\d{{7}}
        )
      | (?P<local>(?:\d{{2,4}}[-./_ ]|\(\d{{2,4}}\)[ ]?)?\d{{3,4}}[-./_ ]\d{{4}}|1[568]\d{{6}}|1[016789]\d{{8}})
    )(?!-(?!010-)\d)
      | (?P<mobile>010-\d{{4}}-\d{{4}}|010\d{{8}})
      | (?P<resident_in_list>{BIRTH_DATE}-{_SERIAL})
    )(?!\d)""",
    re.VERBOSE | re.ASCII,
)

_LABEL_END = r"(?:\([^()\d]{0,8}\))?(?:[은는이가을를]|입니다)?\W{0,6}$"
_PHONE_WORDS = (
    r"전화|연락처?|문의처?|팩스|전송|직통|휴대폰|핸드폰|(?:고객|콜|상담) ?센터|대표 ?번호|[☎☏📞]"
    r"|(?<![a-z])(?:tel|fax|(?:tele|cell)?phone|mobile|h\.?p)|(?<![\w.])(?-i:[TF])[.:)]"
)
_RESIDENT_WORDS = r"(?:주민|외국인) ?(?:등록)?증? ?번호|(?<![a-z])(?:jumin|rrn|ssn|resident(?:[ _]registration)?)"
LABEL_WORDS = f"{_PHONE_WORDS}|{_RESIDENT_WORDS}"
_PHONE_LABEL = re.compile(rf"(?:{_PHONE_WORDS})[ _]?(?:번호|number|no)?{_LABEL_END}", re.IGNORECASE)
_CALL_REQUEST = re.compile(r" ?번?(?:으?로|에) ?(?:전화|연락|문의)")
_RESIDENT_LABEL = re.compile(rf"(?:{_RESIDENT_WORDS})(?:[ _]?(?:number|no))?{_LABEL_END}", re.IGNORECASE)
_TIME_LABEL = re.compile(r"(?:time(?:stamp)?|(?<![a-z])(?:ts|t|ms)|[a-z]_?at|millis|epoch|타임스탬프)\W{0,4}$", re.I)
_COUNTER = re.compile(
    r" ?(?:달러|유로|위안|시간|가구|세대|사이|정도|범위|구간|수준|내외|dpi|px|[자엔톤평점건회](?![가-힣]))",
    re.IGNORECASE,
)
_TIME = r"(?:[01]?\d|2[0-4])[0-5][05]"
_DATE_AND_HOURS = re.compile(
    r"(?<!\d)(?:0?[1-9]|1[0-2])(?:\. ?|[/-]|월 ?)[0-3]?\d(?:[.일]? ?\(.\) ?|[.일] ?| )" rf"{_TIME} ?[- ] ?{_TIME}$"
)
_CENTURY_CUTOFF = 30
"""A two-digit birth year under this is taken to be in the 2000s."""


def find_contact_numbers(text: str) -> Iterator[Span]:
    """Yield the phone and resident numbers in the normalised `text`."""
    previous = Span(0, 0, "")
    for run in _NUMBER_RUN.finditer(text):
        for number in _NUMBER.finditer(text, run.start(), run.end()):
            kind, (start, end) = str(number.lastgroup), number.span()
            before, after = get_context(text, start, end)
            placeholder = RESIDENT_NUMBER if kind.startswith("resident") else PHONE
            continues_list = previous.placeholder == placeholder and LIST_SEPARATOR.fullmatch(text, previous.end, start)
            is_match = _is_resident_number if placeholder == RESIDENT_NUMBER else _is_phone_number
            if is_match(kind, number[0], before, after, bool(continues_list)):
                yield (previous := Span(start, end, placeholder))


def _is_decimal_part(before: str, after: str) -> bool:
    return bool(re.search(r"\d\.$", before) or re.match(r"\.\d", after))


def _is_in_token_or_link(before: str, after: str) -> bool:
    return bool(re.search(r"[A-Za-z][A-Za-z0-9/]*[/=]$|[A-Za-z_]$", before) or re.match("[A-Za-z_]", after))


def _is_phone_number(kind: str, number: str, before: str, after: str, continues_list: bool) -> bool:
    has_label = bool(_PHONE_LABEL.search(before))
    if kind == "local":
        has_context = has_label or ("-" in number and (continues_list or bool(_CALL_REQUEST.match(after))))
        return has_context and not _is_range(number, before, after)
    if has_label or number.startswith("010-"):
        return True
    if OTHER_LABEL.search(before) or _DATE_AND_HOURS.search(before + number):
        return False
    if kind == "service":
        has_round_bounds = int(number[:4]) % 100 == int(number[-4:]) % 50 == 0 and number[:4] < number[-4:] < "5000"
        has_context = continues_list or bool(_CALL_REQUEST.match(after))
        return not _is_range(number, before, after) and (has_context or not has_round_bounds)
    if "-" in number or re.fullmatch(r"010\D+\d{4}\D+\d{4}", number):
        return True
    if _is_decimal_part(before, after) or (number.startswith("+") and UNIT.match(after)):
        return False
    if re.fullmatch(r"(?:0|\+?82)10\d{8}", number):
        return True
    if number.isdecimal():
        return not _is_in_token_or_link(before, after)
    return not (re.search("[A-Za-z_]$", before) or re.match("[A-Za-z_]", after))


def _is_range(number: str, before: str, after: str) -> bool:
    """Return whether `number` is a range or a serial, as in 1544-1610, 1600-2400원 or 제1588-1234호."""
    bounds = re.fullmatch(r"(\d{4})\D+(\d{4})", number)
    first, last = map(int, bounds.groups()) if bounds else (0, 0)
    is_years = 1000 <= first < last <= 2100 and (last - first <= 200 or before.endswith("("))
    return is_years or before.endswith("제") or bool(UNIT.match(after) or _COUNTER.match(after))


def _is_resident_number(kind: str, number: str, before: str, after: str, continues_list: bool) -> bool:
    if _RESIDENT_LABEL.search(before):
        return True
    if OTHER_LABEL.search(before):
        return False
    digits = extract_digits(number)
    if kind == "resident_variant":
        if continues_list and not re.fullmatch(r"\d{6}-\d{7}", number):
            return True
        has_century = re.fullmatch(rf"19{BIRTH_DATE}-[1256].{{6}}|20{BIRTH_DATE}-[3478].{{6}}", number)
        return bool(has_century or (re.match(rf"{BIRTH_DATE}\D+[1-8]", number) and _has_valid_check_digit(digits)))
    if _is_company_number_or_barcode(digits):
        return False
    if "-" in number:
        return True
    if _is_decimal_part(before, after) or UNIT.match(after):
        return False
    if not number.isdecimal():
        return not _is_in_token_or_link(before, after) or _has_plausible_century(digits)
    if "1" <= number[:2] <= "20":
        # Also the first digits of a millisecond timestamp, or of a serial that starts with a year.
        return _has_plausible_century(digits) and _has_valid_check_digit(digits) and not _TIME_LABEL.search(before)
    return _has_plausible_century(digits) or not _is_in_token_or_link(before, after)


def _has_plausible_century(digits: list[int]) -> bool:
    """The seventh digit encodes the century of birth: 3, 4, 7 and 8 stand for the 2000s."""
    return (digits[6] in (3, 4, 7, 8)) == (10 * digits[0] + digits[1] < _CENTURY_CUTOFF)


def _has_valid_check_digit(digits: list[int]) -> bool:
    """Numbers issued since October 2020 have no check digit, so a failure proves nothing."""
    checksum = compute_weighted_sum(digits[:12], 2, 3, 4, 5, 6, 7, 8, 9)
    return len(digits) == 13 and digits[12] == (11 - checksum % 11) % 10


def _is_company_number_or_barcode(digits: list[int]) -> bool:
    """Company registration numbers and Korean barcodes can start like a birth date, but have other check digits."""
    if len(digits) != 13 or _has_valid_check_digit(digits):
        return False
    *body, check = digits
    is_company = body[0] in (1, 2) and body[4:6] == [1, 1] and check == -compute_weighted_sum(body, 1, 2) % 10
    return is_company or (body[:3] == [8, 8, 0] and check == -compute_weighted_sum(body, 1, 3) % 10)
