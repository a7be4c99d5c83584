"""Validate the query parameters of a page."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ko_edu_dagster.errors import KoEduError


class BadRequestError(KoEduError):
    """A query parameter is invalid."""


class Parameters(BaseModel):
    """The base class of a page's query parameters."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


P = TypeVar("P", bound=Parameters)


def parse_parameters(model: type[P], query: Mapping[str, str]) -> P:
    """Parse `query` into `model`. An empty value, which a blank form field sends, counts as absent."""
    try:
        return model.model_validate({name: value for name, value in query.items() if value})
    except ValidationError as error:
        problems = (f"{problem['loc'][0]}={problem['input']!r}: {problem['msg']}." for problem in error.errors())
        raise BadRequestError(" ".join(problems)) from None


def check_choice(name: str, value: str | None, choices: Collection[str]) -> None:
    """Raise BadRequestError unless the parameter `name` is absent or its `value` is one of `choices`."""
    if value is not None and value not in choices:
        raise BadRequestError(f"This project has no {name} {value!r}.")
