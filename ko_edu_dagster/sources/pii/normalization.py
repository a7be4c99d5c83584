"""Normalise the spellings of a text for matching, and map match offsets back to the original."""

import html
import re
from bisect import bisect_right
from urllib.parse import unquote

DASHES = "‐‑‒–—―−－ㅡー─﹣\u00ad"
SPACES = "\t\u00a0\u2002\u2003\u2007\u2009\u200a\u202f\u3000\u200b\u200c\u200d\u200e\u2060\ufeff"
DOTS = "．·ㆍ"
SPELLED_AT = r"[\[({<] ?(?:at|AT|@|골뱅이) ?[\])}>]|골뱅이"
SPELLED_MOBILE_PREFIX = "공일공|영일영|[Ooㅇ]1[Ooㅇ0]|01[Ooㅇ]"

_REPLACEMENTS = {
    **{chr(code + 0xFEE0): chr(code) for code in range(ord("!"), ord("~") + 1)},
    **dict.fromkeys(DASHES, "-"),
    **dict.fromkeys(SPACES, " "),
    **dict.fromkeys(DOTS, "."),
}
_VARIANT_CHARACTER = re.compile(f"[{''.join(_REPLACEMENTS)}]")
_SPELLED_DIGITS = str.maketrans("공영Ooㅇ일이삼사오육칠팔구", "00000123456789")
_SPELLED_DIGIT = "[0-9공영일이삼사오육칠팔구Ooㅇ]"
_ESCAPE = re.compile(
    rf"""(?=[%&\\\[({{<골공영Ooㅇ0])(?:
        (?P<percent>%(?:25)?[0-7][0-9A-F]|%E[0-9A-F](?:%[89AB][0-9A-F]){{2}})
      | (?P<entity>&(?:amp;)?(?:\#[0-9]{{1,6}}|\#x[0-9A-F]{{1,5}}|commat|period|nbsp|hyphen|[nm]dash|minus);)
      | \\(?:u(?P<unicode>[0-9A-F]{{4}})|(?P<whitespace>(?-i:[nrt]))(?=[0-9+]))
      | (?P<at>{SPELLED_AT.replace(" ", "[ ]")})
      | (?P<dot>[\[({{](?:dot|\.|점)[\])}}])
      | (?<![A-Z0-9])(?P<digits>(?:{SPELLED_MOBILE_PREFIX})(?:[-. ]{{0,3}}{_SPELLED_DIGIT}{{4}}){{2}})
    )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


def _decode_escape(escape: re.Match[str]) -> str:
    match escape.lastgroup:
        case "percent":
            return unquote(unquote(escape[0]))
        case "entity":
            return html.unescape(html.unescape(escape[0]))
        case "unicode":
            return chr(int(escape["unicode"], 16))
        case "digits":
            return escape[0].translate(_SPELLED_DIGITS)
    return {"whitespace": " ", "at": "@", "dot": "."}[str(escape.lastgroup)]


class NormalizedText:
    """`original` with escapes decoded, and with full-width forms, dashes, dots and spaces replaced by ASCII."""

    def __init__(self, original: str) -> None:
        self._offsets, self._shifts = [0], [0]
        decoded = _ESCAPE.sub(self._record_escape, original)
        self.text = _VARIANT_CHARACTER.sub(lambda match: _REPLACEMENTS[match[0]], decoded)

    def _record_escape(self, escape: re.Match[str]) -> str:
        decoded = _decode_escape(escape)
        shift = self._shifts[-1] + len(escape[0]) - len(decoded)
        self._offsets.append(escape.end() - shift)
        self._shifts.append(shift)
        return decoded

    def get_original_offset(self, offset: int) -> int:
        """Return the offset in the original that corresponds to `offset` in `text`."""
        return offset + self._shifts[bisect_right(self._offsets, offset) - 1]
