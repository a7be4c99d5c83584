"""The input columns that a source's `columns` carries into the outputs.

`documents` stores each one, masked, as `columns.NAME`. An output has the columns of all its sources in one schema.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.project.config import SourceConfig
from ko_edu_dagster.project.partitions import get_source_partitions
from ko_edu_dagster.writers.columns import get_unused_column_name

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

_STORED_PREFIX = "columns."


def get_stored_names(source: SourceConfig) -> list[str]:
    """Return the names under which `documents` stores the carried columns of `source`."""
    return [_STORED_PREFIX + name for name in dict.fromkeys(source.columns)]


def get_output_names(sources: Iterable[SourceConfig], reserved_names: Collection[str]) -> dict[str, str]:
    """Map each stored name of `sources` to its output name, which has the prefix `input_` if it is reserved."""
    names: dict[str, str] = {}
    for stored_name in dict.fromkeys(name for source in sources for name in get_stored_names(source)):
        name = stored_name.removeprefix(_STORED_PREFIX)
        names[stored_name] = get_unused_column_name(name, [*reserved_names, *names.values()])
    return names


def describe_carried_columns(
    sources: Iterable[SourceConfig], reserved_names: Collection[str]
) -> dict[str, tuple[str, str]]:
    """Return the entries for the `columns` of an asset whose other columns are `reserved_names`."""
    return dict.fromkeys(get_output_names(sources, reserved_names).values(), ("any", "Carried from the input"))


def get_carrying_partitions(sources: Iterable[SourceConfig]) -> list[AssetPartition]:
    """Return the partitions that `CarriedColumns.load` reads; an asset that calls it must depend on them."""
    return [
        partition for source in sources if source.columns for partition in get_source_partitions(source, "documents")
    ]


def convert_for_storage(
    source: SourceConfig, columns: pa.Table | None, row_count: int, *, mask: bool
) -> dict[str, pa.Array]:
    """Return the carried columns of a batch by stored name.

    Args:
        source: The batch's source.
        columns: The batch's `columns`. One that it lacks is stored as nulls.
        row_count: The batch's document count.
        mask: Mask personal data.
    """
    import pyarrow as pa

    from ko_edu_dagster.sources.pii import mask_column

    arrays = {}
    for name in source.columns:
        values = columns[name] if columns is not None and name in columns.column_names else pa.nulls(row_count)
        values = values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values
        arrays[_STORED_PREFIX + name] = mask_column(values, name) if mask else values
    return arrays


@dataclass(frozen=True)
class CarriedColumns:
    """The carried columns of one output.

    Attributes:
        stored_schema: By stored name, in a type that holds every source's values.
        output_names: The output name of each field of `stored_schema`.
    """

    stored_schema: pa.Schema
    output_names: list[str]

    @classmethod
    def load(
        cls, snapshot: Snapshot, sources: Collection[SourceConfig], reserved_names: Collection[str]
    ) -> CarriedColumns:
        """Read the column types of `sources`, for an output whose other columns are `reserved_names`."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        from ko_edu_dagster.writers.schemas import unify_schemas

        names = get_output_names(sources, reserved_names)
        schema = unify_schemas(
            [pq.read_schema(snapshot.store.get_table_path(x)) for x in get_carrying_partitions(sources)]
        )
        fields = [schema.field(name) for name in names]
        fields = [field.with_type(pa.large_string()) if pa.types.is_null(field.type) else field for field in fields]
        return cls(pa.schema(fields), list(names.values()))

    def extract_columns(self, documents: pl.DataFrame) -> dict[str, pa.ChunkedArray]:
        """Return each output column for `documents`, rows of that asset; nulls for a column that their source lacks."""
        from ko_edu_dagster.writers.schemas import conform_table

        if not self.output_names:
            return {}
        stored = documents.select(name for name in self.stored_schema.names if name in documents.columns)
        # Another column preserves the row count if the source has none of the carried ones.
        table = conform_table((stored if stored.width else documents[:, :1]).to_arrow(), self.stored_schema)
        return dict(zip(self.output_names, table.columns, strict=True))
