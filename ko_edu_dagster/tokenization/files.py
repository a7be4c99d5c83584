"""Locate a tokenizer's files, on disk or on the Hugging Face Hub, without transformers."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

VOCABULARY_FILE, CONFIG_FILE, TEMPLATE_FILE = "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"
BYTE_TOKENIZER = "bytes"
"""The name of the built-in tokenizer: one id per UTF-8 byte, and 256 as the end of text."""


def read_tokenizer_config(directory: Path) -> dict[str, Any]:
    """Return the `CONFIG_FILE` in `directory`, or an empty dict if there is none."""
    return dict(json.loads((directory / CONFIG_FILE).read_bytes())) if (directory / CONFIG_FILE).exists() else {}


def download_tokenizer(name: str, revision: str | None, optional_files: tuple[str, ...] = (CONFIG_FILE,)) -> Path:
    """Download the tokenizer of the Hub model `name`, and return its directory, which is named after the commit."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    for file_name in optional_files:
        with suppress(EntryNotFoundError):
            hf_hub_download(name, file_name, revision=revision)
    return Path(hf_hub_download(name, VOCABULARY_FILE, revision=revision)).parent


def get_first_line(error: Exception) -> str:
    """Return the first line of `error` as a sentence."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".") + "."
