"""Evidence around a number that it is not personal data, and check digit arithmetic."""

import re
from itertools import cycle

CONTEXT_CHARS = 32

OTHER_LABEL = re.compile(
    r"(?:(?:법인|사업자) ?(?:등록)?|접수|주문|사건|문서|공고|특허|출원|상품|제품|송장|바코드|일련|시리얼|승인"
    r"|is[bs]n(?:-?1[03])?|order(?:[_ ]?(?:id|no))?|serial|imei)"
    r" ?(?:번호|코드)?[은는]?\W{0,4}$",
    re.IGNORECASE,
)
UNIT = re.compile(
    r"[원년명개호%℃]|[만억천] ?[원명개]| ?(?:원(?![하활])|(?:k?cal|[kcm]?m|[km]?g|ml|rpm|[kmg]?hz)(?![a-z]|\d\d))", re.I
)
LIST_SEPARATOR = re.compile(r"(?:\([^()]{0,12}\))?(?:[ ,/|\n]|및|또는|혹은|이나|[와과나]|or){1,5}")
"""What stands between two numbers that share the label of the first."""

_IDENTIFIER = re.compile(
    r"10\.\d{4,9}/[-.;()/:\w]+|(?<![0-9a-f])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?<![0-9a-z])(?=[0-9a-f]{0,63}[a-f][0-9]{1,12}[a-f]|[a-f]{0,4}[0-9]{0,15}[a-f][0-9a-f]{0,15}\b)[0-9a-f]{16,}",
    re.IGNORECASE | re.ASCII,
)
_IDENTIFIER_CHARS = 72


def get_context(text: str, start: int, end: int) -> tuple[str, str]:
    """Return the CONTEXT_CHARS characters of `text` before `start` and after `end`."""
    return text[max(start - CONTEXT_CHARS, 0) : start], text[end : end + CONTEXT_CHARS]


def is_inside_identifier(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]` is part of a DOI, a UUID or a hexadecimal digest."""
    identifiers = _IDENTIFIER.finditer(text, max(start - _IDENTIFIER_CHARS, 0), end + _IDENTIFIER_CHARS)
    return any(identifier.start() <= start and end <= identifier.end() for identifier in identifiers)


def extract_digits(number: str) -> list[int]:
    return [int(character) for character in number if character.isdecimal()]


def compute_weighted_sum(digits: list[int], *weights: int) -> int:
    """Return the sum of `digits` multiplied by the repeating `weights`."""
    return sum(digit * weight for digit, weight in zip(digits, cycle(weights)))
