"""Load the judge's tokenizer from the Hub or a directory, without transformers."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import tokenizers

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.fingerprints import TOKENIZER_HINT, get_tokenizer_source
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.tokenization.files import (
    CONFIG_FILE,
    TEMPLATE_FILE,
    VOCABULARY_FILE,
    download_tokenizer,
    get_first_line,
    read_tokenizer_config,
)
from ko_edu_dagster.tokenization.plain import PlainTokenizer


class JudgeTokenizer(PlainTokenizer):
    """The tokenizer in `directory`, as `full` (which parses control tokens) and as `plain` (which does not)."""

    def __init__(self, directory: Path) -> None:
        try:
            full = tokenizers.Tokenizer.from_file(str(directory / VOCABULARY_FILE))
            self.config = read_tokenizer_config(directory)
            self.chat_template = _read_chat_template(directory)
        except Exception as error:  # tokenizers raises nothing narrower
            raise KoEduError(f"Cannot load the tokenizer in {directory}: {error}. {TOKENIZER_HINT}") from None
        super().__init__(full)

    @property
    def control_tokens(self) -> list[str]:
        """The strings that a server would turn into control tokens."""
        return list(self.control_tokens_by_id.values())

    def encode_markup(self, text: str) -> list[int]:
        """Return the token ids of chat template `text`, in which control tokens are parsed."""
        return list(self.full.encode(text, add_special_tokens=False).ids)

    def encode(self, texts: Sequence[str]) -> list[Any]:
        """Encode `texts` as plain text, in parallel and without offsets."""
        return list(self.plain.encode_batch_fast(texts, add_special_tokens=False))


def _read_chat_template(directory: Path) -> str | None:
    if (directory / TEMPLATE_FILE).exists():
        return (directory / TEMPLATE_FILE).read_text(encoding="utf-8")
    template = read_tokenizer_config(directory).get("chat_template")
    if isinstance(template, list):
        return next((entry["template"] for entry in template if entry["name"] == "default"), None)
    return template


def _download_tokenizer(name: str, revision: str | None) -> Path:
    from huggingface_hub import try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, VOCABULARY_FILE, revision=revision)
        if (
            isinstance(cached, str)
            and read_tokenizer_config(Path(cached).parent)
            and _read_chat_template(Path(cached).parent)
        ):
            return Path(cached).parent
        return download_tokenizer(name, revision, (TEMPLATE_FILE, CONFIG_FILE))
    except Exception as error:  # the Hub's client passes on its HTTP library's errors
        raise KoEduError(
            f"Cannot get the tokenizer of {name} from the Hugging Face Hub: {get_first_line(error)} "
            f"Check the network and, for a gated model, HF_TOKEN. {TOKENIZER_HINT}"
        ) from None


@lru_cache(maxsize=4)
def _load_cached_tokenizer(name: str, revision: str | None, mtime_ns: int) -> JudgeTokenizer:
    return JudgeTokenizer(Path(name) if Path(name).is_absolute() else _download_tokenizer(name, revision))


def load_tokenizer(settings: JudgeSettings) -> JudgeTokenizer:
    """Return the tokenizer that `settings` name. It is cached until one of its files changes."""
    name, revision = get_tokenizer_source(settings)
    files = [Path(name, file) for file in (VOCABULARY_FILE, CONFIG_FILE, TEMPLATE_FILE)]
    return _load_cached_tokenizer(
        name, revision, max((file.stat().st_mtime_ns for file in files if file.exists()), default=0)
    )


def resolve_revision(settings: JudgeSettings) -> str | None:
    """Return the Hub commit of `settings.model`; None for the builtin judge, a directory, or a non-Hub name."""
    if settings.kind == "builtin" or Path(settings.model).is_absolute():
        return None
    if settings.kind == "server" and settings.tokenizer not in (None, settings.model):
        # With a separate tokenizer, the served name need not exist on the Hub.
        return settings.revision
    if settings.revision and re.fullmatch(r"[0-9a-f]{40}", settings.revision):
        return settings.revision
    from huggingface_hub import hf_hub_download

    try:
        # Offline, this reads the cache. The snapshot's directory is named after its commit.
        return Path(hf_hub_download(settings.model, "config.json", revision=settings.revision)).parent.name
    except Exception as error:
        if settings.kind == "server":
            raise KoEduError(
                f"Cannot find the served name {settings.model} on the Hugging Face Hub. {TOKENIZER_HINT} "
                f"The Hub's client said: {get_first_line(error)}"
            ) from None
        raise KoEduError(
            f"Cannot find the model {settings.model} on the Hugging Face Hub: {get_first_line(error)} "
            "Check its name, the network and, for a gated model, HF_TOKEN. model in [judge] can also name a directory."
        ) from None
