"""Find bank account, payment card, passport, driver's licence and customs numbers.

A number with a distinctive format is recognised by itself. Any other needs a label nearby.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from ko_edu_dagster.sources.pii import kinds
from ko_edu_dagster.sources.pii.contact_numbers import REDACTED_DIGITS
from ko_edu_dagster.sources.pii.context import LIST_SEPARATOR, OTHER_LABEL, UNIT, extract_digits, get_context

_DASH = r"[ \\]?- ?"
_GAP = rf"(?:{_DASH}|[ ._+]|  )"
_DIGIT = rf"[\d{REDACTED_DIGITS}]"
_REGIONS = "서울|부산|경기(?:남부|북부)?|강원|충북|충남|전북|전남|경북|경남|제주|대구|인천|광주|대전|울산"
_BANKS = (
    "은행|뱅크|뱅킹|농협|수협|신협|축협|우체국|금고|증권|카뱅|토스"
    r"|(?<![가-힣])(?:국민|신한|우리|하나|기업|외환|씨티|제일|새마을)(?![가-힣]| [가-힣]{4})"
    r"|(?<![a-z])(?:kb|nh|ibk|keb|bank)(?![a-z])"
)
_ACCOUNT_LABEL_AFTER = re.compile(
    rf"[^\d\n.]{{0,12}}?(?:예금주|계좌|통장|으?로 ?(?:입금|송금|이체))|[ ,/(\[]{{0,3}}[가-힣]{{0,4}}(?:{_BANKS})"
)
_DATE_OR_OTHER_FORMAT = re.compile(
    r"(?:19|20)\d\d([-. ])[01]?\d\1[0-3]?\d(?!\d)"
    r"|(?:19|20)\d\d[01]\d[0-3]\d(?:[- ]?[0-2]\d[0-5]\d(?:[0-5]\d)?|-\d{8})$"
    r"|\d{3}-\d\d-\d{5}$|\d+\.\d+$|(?:\d{1,3}[ .])+\d{1,3}$|(?:(?:19|20)\d\d\W*)+$"
)


def _compile_number(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![A-Za-z0-9])(?<!\d[-.,])(?:{pattern})(?![A-Za-z0-9]|[-.,]\d)", re.ASCII)


def _passes_luhn_check(digits: list[int]) -> bool:
    return sum(sum(divmod(digit << index % 2, 10)) for index, digit in enumerate(reversed(digits))) % 10 == 0


def _is_unlabelled_card(number: str, before: str, after: str) -> bool:
    if not re.match(r"3[04-8]|4|5[1-5]|6[025]|9[04]", number):
        return False
    if re.fullmatch(rf"\d{{4}}(?:-{_DIGIT}{{4}}){{3}}", number) and not number.replace("-", "").isdecimal():
        return True
    digits = extract_digits(number)
    is_table_row = re.search(r"\d\s+$", before) or re.match(r"\s+\d{3}", after) or not any(digits[3::4])
    is_in_link = number.isdecimal() and re.search(r"[/=_-]$", before)
    return len(digits) >= 15 and _passes_luhn_check(digits) and not is_in_link and not (" " in number and is_table_row)


def _is_account_shaped(number: str) -> bool:
    digit_count = len(re.findall(_DIGIT, number))
    return 10 <= digit_count <= 16 and not _DATE_OR_OTHER_FORMAT.match(number)


def _has_account_label_after(number: str, before: str, after: str) -> bool:
    return bool(_ACCOUNT_LABEL_AFTER.match(after))


def _make_format_test(pattern: str) -> Callable[[str, str, str], bool]:
    compiled = re.compile(pattern)
    return lambda number, before, after: bool(compiled.fullmatch(number))


@dataclass(frozen=True)
class _Rule:
    placeholder: str
    number: re.Pattern[str]
    label_words: str
    matches_without_label: Callable[[str, str, str], bool]
    """Given the number and the text before and after it."""
    is_valid: Callable[[str], bool] = lambda number: True

    @cached_property
    def label(self) -> re.Pattern[str]:
        """Matches a text that ends with one of `label_words` and no long number after it."""
        return re.compile(rf"(?:{self.label_words})\D*(?:\d{{1,2}}\D+)?$", re.IGNORECASE)


_RULES = (
    _Rule(
        kinds.CUSTOMS_NUMBER,
        _compile_number(r"[Pp][- ]?\d(?:[- ]?\d){11}"),
        "통관|고유 ?부호|customs|pccc",
        _make_format_test(r"P\d{12}"),
    ),
    _Rule(
        kinds.DRIVERS_LICENCE_NUMBER,
        _compile_number(rf"(?:(?:{_REGIONS}){_GAP}?|\d\d{_GAP}?)?\d\d{_GAP}?\d{_DIGIT}{{5}}{_GAP}?{_DIGIT}{{2}}"),
        "운전 ?면허|면허증? ?번호|면허증|driv(?:er|ing).{0,3}licen[cs]e",
        _make_format_test(rf"(?:(?:{_REGIONS})[- ]?|(?:1[1-9]|2[0-68])-)\d\d-\d{{6}}-\d\d"),
    ),
    _Rule(
        kinds.CARD_NUMBER,
        _compile_number(
            rf"\d{{4}}(?:(?:{_GAP}|/)?{_DIGIT}{{4}}){{2}}(?:{_GAP}|/)?{_DIGIT}{{3,4}}"
            rf"|3\d{{3}}{_GAP}?{_DIGIT}{{6}}{_GAP}?{_DIGIT}{{4,5}}"
        ),
        "카드|card|(?<![a-z])(?:visa|amex)",
        _is_unlabelled_card,
        lambda number: not _DATE_OR_OTHER_FORMAT.match(number),
    ),
    _Rule(
        kinds.PASSPORT_NUMBER,
        _compile_number(rf"[A-Za-z]\d{{3}}[A-Za-z]{_DIGIT}{{4}}|[A-Za-z]{{1,2}}[- ]?\d{{3}}{_DIGIT}{{4,5}}|\d{{9}}"),
        "여권|passport",
        _make_format_test(r"[MSRODG]\d{3}[A-Z]\d{4}"),
    ),
    _Rule(
        kinds.ACCOUNT_NUMBER,
        _compile_number(
            rf"\d{{2,8}}(?:(?:{_DASH}|[._+]){_DIGIT}{{1,9}}){{1,4}}|\d{{10,16}}|\d{{3,6}}(?: {{1,2}}\d{{2,8}}){{1,3}}"
        ),
        rf"계좌|통장|입금|송금|이체|예금주|account|acct|(?:{_BANKS})(?=\D{{0,10}}$)",
        _has_account_label_after,
        _is_account_shaped,
    ),
)
LABEL_WORDS = "|".join(rule.label_words for rule in _RULES)
_CANDIDATE = re.compile(rf"\d(?:[-./_+\\ A-Za-z]{{0,3}}{_DIGIT}){{6,}}", re.ASCII)
_MAX_PREFIX_CHARS = 6
"""The longest non-digit start of a number: a region's name and a separator."""


def find_identity_numbers(text: str) -> Iterator[kinds.Span]:
    """Yield the numbers in the normalised `text`. Where spans overlap, the one yielded first takes precedence."""
    windows = [(max(run.start() - _MAX_PREFIX_CHARS, 0), run.end() + 2) for run in _CANDIDATE.finditer(text)]
    for rule in _RULES:
        previous_end = None
        for number in (number for window in windows for number in rule.number.finditer(text, *window)):
            before, after = get_context(text, *number.span())
            if not rule.is_valid(number[0]) or UNIT.match(after) or OTHER_LABEL.search(before):
                continue
            if (
                rule.label.search(before)
                or (previous_end and LIST_SEPARATOR.fullmatch(text, previous_end, number.start()))
                or rule.matches_without_label(number[0], before, after)
            ):
                previous_end = number.end()
                yield kinds.Span(*number.span(), rule.placeholder)
