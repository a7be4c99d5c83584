"""Column selection. Names match regardless of case and spacing, and `a.b` is field `b` of column `a`."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

ColumnSelector = Sequence[str] | Literal["all", "all_json"]
"""Column paths, or every column. With "all_json", JSON values stay serialized, for a JSON Lines writer to copy."""

DEFAULT_URL_PATHS = ("url", "metadata.url")


def normalize_column_name(name: str) -> str:
    """Return the form in which names are compared: ` Quality Score` becomes `quality_score`."""
    return "_".join(unicodedata.normalize("NFKC", name).replace("\ufeff", "").replace("-", " ").casefold().split())


def find_column_index(names: Sequence[str], name: str) -> int | None:
    """Return the index of `name` in `names`, preferring an exact match; None if it is absent."""
    if name in names:
        return names.index(name)
    normalized = normalize_column_name(name)
    return next((index for index, other in enumerate(names) if normalize_column_name(other) == normalized), None)


@dataclass(frozen=True)
class Columns:
    """The column paths to read from a file."""

    text: tuple[str, ...]
    id: tuple[str, ...]
    keep: ColumnSelector = ()
    keep_blank: bool = False
    """Return a row without text as the document "" instead of rejecting it."""
    url: tuple[str, ...] = DEFAULT_URL_PATHS
    """Alternatives: the first that has a value is used."""

    @cached_property
    def keeps_all(self) -> bool:
        return self.keep in ("all", "all_json")

    @cached_property
    def plain_text_name(self) -> str:
        """The column under which a format without column names returns its text."""
        return "text" if "text" in self.text else self.text[0]

    @cached_property
    def paths(self) -> tuple[str, ...]:
        """Every path that is requested by name."""
        return tuple(dict.fromkeys([*self.text, *self.id, *self.url, *(() if self.keeps_all else self.keep)]))

    def select_columns(self, names: Sequence[str]) -> dict[str, int]:
        """Choose among an input's top-level columns.

        Args:
            names: The input's column names.

        Returns:
            The output name and the index in `names` of each column to read, in input order.
        """
        roots = [*self.paths, *(path.partition(".")[0] for path in self.paths)]
        selected = {name: index for name in roots if (index := find_column_index(names, name)) is not None}
        if self.keeps_all:
            # The root of a nested path keeps the input's spelling.
            selected = {name: index for name, index in selected.items() if name in self.paths}
            selected_indices = set(selected.values())
            for index, name in enumerate(names):
                if index not in selected_indices:
                    name = name.strip() or f"column_{index + 1}"
                    selected[f"{name}_{index + 1}" if name in selected else name] = index
        return dict(sorted(selected.items(), key=lambda item: item[1]))
