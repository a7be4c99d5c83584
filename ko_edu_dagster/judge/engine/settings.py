"""The `[judge.engine]` table."""

from itertools import pairwise
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from ko_edu_dagster.judge.engine.argument_validation import check_arguments, check_environment, parse_flag_name


class EngineSettings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, coerce_numbers_to_str=True, validate_default=True
    )

    executable: str = Field("vllm", min_length=1)
    """A path, or a name that is searched for beside this interpreter and then on PATH."""
    args: tuple[str, ...] = ()
    """Extra arguments for `vllm serve`. They replace the default parse_flags of the same name."""
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    device: Literal["cuda", "cpu"] = "cuda"
    gpu: NonNegativeInt | str | None = None
    """An index as `nvidia-smi` shows it, or a UUID. Default: the first in CUDA_VISIBLE_DEVICES, else the first."""
    idle_seconds: NonNegativeFloat = 300
    stall_seconds: PositiveFloat = 300
    start_seconds: PositiveFloat = 1800
    """The startup timeout, excluding the model's download."""

    @model_validator(mode="after")
    def _reject_reserved_options(self) -> Self:
        check_arguments(self.args)
        check_environment(self.env)
        return self

    def relative_to(self, directory: Path) -> Self:
        """Return a copy in which an `executable` given as a path is resolved against `directory`."""
        if "/" not in self.executable:
            return self
        return self.model_copy(update={"executable": str(directory / Path(self.executable).expanduser())})

    def parse_flags(self) -> dict[str, str]:
        """Map each flag in `args` to its `=value`, or else to the next argument."""
        return {
            parse_flag_name(argument): argument.partition("=")[2] or next_argument
            for argument, next_argument in pairwise([*self.args, ""])
            if parse_flag_name(argument)
        }
