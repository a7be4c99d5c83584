"""The texts of the detector tests."""

import tomllib
from pathlib import Path

_TEXTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))

GOOD, ADVERTISEMENTS = _TEXTS["good"], _TEXTS["advertisements"]
LEGITIMATE = [
    *_TEXTS["legitimate"],
    "연도별 인구\n" + "".join(f"{year}년 {year * 7919 % 90_000 + 10_000}명\n" for year in range(1900, 2020)),
    GOOD.replace("조석은", "조\ufffd은"),
]
