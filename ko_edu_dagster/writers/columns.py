"""Name the input columns that an output column would overwrite."""

from collections.abc import Collection


def get_unused_column_name(name: str, column_names: Collection[str]) -> str:
    """Prefix `name` with `input_` until it is not in `column_names`."""
    while name in column_names:
        name = f"input_{name}"
    return name
