"""The options and names of the `encoder` kind. This module is light, because the config and the report import it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ko_edu_dagster.errors import KoEduError

DEFAULT_BASE_MODEL = "FacebookAI/xlm-roberta-base"
_DEFAULT_REVISION = "e73636d4f797dec63c3081bb6ed5c7b0bb3f2089"

HEADER_FILE_NAME = "ko-edu.json"
"""The file that identifies a directory as an encoder model."""

DECIDED_BY_COLUMN = "decided_by"
"""The output column of a cascade: `ngram` or `encoder`, whichever gave the score."""


@dataclass(frozen=True)
class EncoderOptions:
    """The `TrainingJob.options` of the kind.

    Attributes:
        base_model: A Hub id, or a directory in the Hugging Face layout.
        revision: A branch, tag or commit of `base_model`. The model records the commit that it resolves to.
        fine_tune: Whether to try fine-tuning. None means that it is tried on a GPU, and not on a CPU.
    """

    base_model: str = DEFAULT_BASE_MODEL
    revision: str | None = None
    fine_tune: bool | None = None

    @classmethod
    def from_mapping(cls, options: Mapping[str, Any]) -> "EncoderOptions":
        """Return the options in `options`, in which None stands for the default."""
        return cls(**{name: value for name, value in options.items() if value is not None})

    @property
    def local_directory(self) -> Path | None:
        path = Path(self.base_model).expanduser()
        return path if path.is_dir() else None

    def get_requested_revision(self) -> str | None:
        """Return `revision`, or the pinned commit of the default base model."""
        return self.revision or (_DEFAULT_REVISION if self.base_model == DEFAULT_BASE_MODEL else None)

    def resolve_revision(self) -> str | None:
        """Return the Hub commit of `base_model`, or None for a directory.

        Raises:
            KoEduError: The Hub has no such model or revision, or cannot be reached.
        """
        revision = self.get_requested_revision()
        if self.local_directory:
            return None
        if revision and re.fullmatch(r"[0-9a-f]{40}", revision):
            return revision
        from huggingface_hub import hf_hub_download

        try:
            # The snapshot's directory is named after its commit.
            return Path(hf_hub_download(self.base_model, "config.json", revision=revision)).parent.name
        except Exception as error:
            raise make_base_model_error(self.base_model, error) from None


@dataclass(frozen=True)
class CascadeSummary:
    """What a cascade scored.

    Attributes:
        documents: The number of documents.
        encoder_documents: How many of them went to the encoder.
        encoder_seconds: The time that the encoder ran for.
        agreement: The share of held-out training texts on which the cascade gives the full model's decision.
    """

    documents: int
    encoder_documents: int
    encoder_seconds: float
    agreement: float

    def project_hours(self, document_count: float) -> tuple[float, float] | None:
        """Return the encoder's hours for `document_count` such documents, with the cascade and without it."""
        if not self.encoder_documents:
            return None
        hours = self.encoder_seconds / 3600 * document_count
        return hours / self.documents, hours / self.encoder_documents


def combine_summaries(summaries: Sequence[CascadeSummary]) -> CascadeSummary:
    """Return the totals of `summaries`, which must not be empty, with their mean agreement per document."""
    document_count = sum(summary.documents for summary in summaries)
    return CascadeSummary(
        document_count,
        sum(summary.encoder_documents for summary in summaries),
        sum(summary.encoder_seconds for summary in summaries),
        sum(summary.agreement * summary.documents for summary in summaries) / document_count,
    )


def make_base_model_error(base_model: str, error: Exception) -> KoEduError:
    """Return the error for a `base_model` whose download or loading raised `error`."""
    reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
    return KoEduError(
        f"Cannot load base_model={base_model!r}: {reason.rstrip('.')}. Expected a directory or the Hub id of a text "
        "encoder that transformers implements itself. For a gated model, set HF_TOKEN."
    )


def require_encoder_extra() -> None:
    """Raise KoEduError unless torch and transformers are installed. Neither is imported."""
    if missing := [name for name in ("torch", "transformers") if not find_spec(name)]:
        raise KoEduError(
            f"The encoder kind needs {' and '.join(missing)}. Run `make install-encoder`, or install the `encoder` "
            "extra with `pip install -e '.[encoder]'`."
        )
