"""Load the tokenizer of an export, with its end-of-text token."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tokenizers

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.tokenization.files import (
    BYTE_TOKENIZER,
    VOCABULARY_FILE,
    download_tokenizer,
    get_first_line,
    read_tokenizer_config,
)
from ko_edu_dagster.tokenization.plain import PlainTokenizer
from ko_edu_dagster.utils.arrow_buffers import from_numpy
from ko_edu_dagster.utils.hashing import hash_file

# For a tokenizer whose config names no `eos_token`.
_COMMON_EOS_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "<eos>", "</s>", "[SEP]")


@dataclass(frozen=True)
class ExportTokenizer:
    name: str
    content_hash: str
    vocabulary_size: int
    eos_token: str
    eos_token_id: int
    encoder: PlainTokenizer

    @property
    def token_bytes(self) -> int:
        return 2 if self.vocabulary_size <= 1 << 16 else 4

    def encode_with_eos(self, texts: list[str]) -> pa.LargeListArray:
        """Return each text's ids followed by `eos_token_id`, as lists of int32."""
        encoded = self.encoder.encode_documents(texts)
        eos = np.array([self.eos_token_id], np.uint32)
        values = np.concatenate([part for ids in encoded for part in (ids, eos)]).view(np.int32)
        offsets = np.cumsum([0, *(len(ids) + 1 for ids in encoded)], dtype=np.int64)
        return pa.LargeListArray.from_arrays(from_numpy(offsets), from_numpy(values))


def load_export_tokenizer(name: str, eos_token: str | None = None) -> ExportTokenizer:
    """Load the tokenizer `name` (see `ExportSettings.tokenizer`).

    Raises:
        KoEduError: It cannot be found or loaded, or it has no such `eos_token`.
    """
    if name == BYTE_TOKENIZER:
        full, config, content_hash = _build_byte_tokenizer(), {}, BYTE_TOKENIZER
    else:
        path = find_vocabulary_file(name)
        try:
            full, config = tokenizers.Tokenizer.from_file(str(path)), read_tokenizer_config(path.parent)
        except Exception as error:  # tokenizers raises nothing narrower
            raise KoEduError(f"Cannot load the tokenizer {path}: {get_first_line(error)}") from None
        content_hash = hash_file(path)
    configured = config.get("eos_token")
    eos_token = eos_token or (configured.get("content") if isinstance(configured, dict) else configured)
    encoder = PlainTokenizer(full, keeps_added_words=True)
    eos_token = eos_token or next(
        (text for text in _COMMON_EOS_TOKENS if text in encoder.control_tokens_by_id.values()), None
    )
    if eos_token is None or (eos_token_id := full.token_to_id(eos_token)) is None:
        problem = "names no end-of-text token" if eos_token is None else f"has no token {eos_token!r}"
        raise KoEduError(f"Tokenizer {name} {problem}. Name one with --eos-token, or `eos_token` under [export].")
    if eos_token_id not in encoder.control_tokens_by_id:
        # Otherwise a document that spells it would end early.
        full.add_special_tokens([eos_token])
        encoder = PlainTokenizer(full, keeps_added_words=True)
    name = name if Path(name).exists() else name.partition("@")[0]
    return ExportTokenizer(name, content_hash, max(full.get_vocab().values()) + 1, eos_token, eos_token_id, encoder)


def find_vocabulary_file(name: str) -> Path:
    """Return the `tokenizer.json` of a local path, or of a Hub model after downloading it."""
    path = Path(name).expanduser()
    if path.exists():
        return path / VOCABULARY_FILE if path.is_dir() else path
    if path.is_absolute() or name.startswith(".") or path.suffix == ".json":
        raise KoEduError(f"Tokenizer {name} does not exist.")
    repository, _, revision = name.partition("@")
    try:
        return download_tokenizer(repository, revision or None) / VOCABULARY_FILE
    except Exception as error:  # the Hub's client passes on its HTTP library's errors
        raise KoEduError(
            f"Tokenizer {name} is no local path, and the Hugging Face Hub did not supply it: {get_first_line(error)} "
            "Check the name, the network and, for a gated model, HF_TOKEN."
        ) from None


def _build_byte_tokenizer() -> Any:
    # ByteLevel spells a printable byte as itself, and the others, in order, as the characters from U+0100.
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    substitutes = iter(sorted(character for character in alphabet if ord(character) >= 256))
    vocabulary = {chr(byte) if chr(byte) in alphabet else next(substitutes): byte for byte in range(256)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens([_COMMON_EOS_TOKENS[0]])
    return tokenizer
