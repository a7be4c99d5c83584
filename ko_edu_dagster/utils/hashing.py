"""Stable content hashes."""

import json
from pathlib import Path
from typing import Any

import xxhash


def hash_json(value: Any) -> str:
    """Return a stable 128-bit hex digest of the JSON-serialisable `value`."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def hash_file(path: Path) -> str:
    """Return the 128-bit hex digest of the content of `path`."""
    state = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            state.update(block)
    return state.hexdigest()
