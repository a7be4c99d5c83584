"""The settings of an export, shared by the command and by `[export]` in `ko-edu.toml`."""

from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, Field, field_validator

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.export.formats import EXPORT_FORMATS


class ExportSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    tokenizer: str = Field(min_length=1)
    """A Hub model (`NAME` or `NAME@REVISION`), a directory, a `tokenizer.json`, or `bytes`."""
    format: str = "megatron"
    tokens: int | None = Field(None, ge=1, lt=2**53)
    """The budget, end-of-text tokens included. Default: every document once, as far as the weights allow."""
    max_epochs: int = Field(1, ge=1, le=1000)
    seed: int = Field(0, ge=0)
    shard_tokens: int = Field(250_000_000, ge=1)
    """A shard ends with the document that brings it to this many tokens."""
    eos_token: str | None = None
    """The end-of-text token. Default: the tokenizer's own."""

    @field_validator("format")
    @classmethod
    def _check_format(cls, name: str) -> str:
        if name not in EXPORT_FORMATS:
            raise ValueError(f"{name!r} is not one of {', '.join(EXPORT_FORMATS)}")
        return name


def check_weights(weights: Mapping[str, float | None]) -> None:
    """Raise `KoEduError` unless `weights`, in which None is a source without a weight, define a mixture."""
    given = {name: weight for name, weight in weights.items() if weight is not None}
    for name, weight in given.items():
        if not 0 <= weight < float("inf"):
            raise KoEduError(f"The weight of source {name!r} is {weight}; it must be a finite number, 0 or more.")
    total, unweighted = sum(given.values()), [name for name in weights if name not in given]
    if unweighted and total > 1 - 1e-9:
        raise KoEduError(
            f"The weights add up to {total:g}, which leaves no share for source {unweighted[0]!r}. "
            "Give every source a weight (0 leaves it out), or keep the sum under 1."
        )
    if given and not unweighted and not total:
        raise KoEduError("Every source has weight 0. Give at least one a positive weight.")
