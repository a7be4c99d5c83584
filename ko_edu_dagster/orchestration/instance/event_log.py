"""Dagster's SQLite event log, without its cost per run and per event."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import sqlalchemy as db
from dagster._core.storage.event_log import ConsolidatedSqliteEventLogStorage


def create_pooled_engine(url: str) -> db.Engine:
    """Return an engine that keeps its connections to the SQLite database at `url` open."""
    engine = db.create_engine(url, connect_args={"timeout": 60}, max_overflow=-1)
    # A power failure can lose the last writes but cannot corrupt the database. Manifests decide what is fresh.
    db.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = NORMAL"))
    return engine


class PooledEventLog(ConsolidatedSqliteEventLogStorage):
    """Reuses one engine. The default creates one per event, which is most of a small partition's run time."""

    @cached_property
    def _engine(self) -> db.Engine:
        return create_pooled_engine(self._conn_string)

    @contextmanager
    def _connect(self) -> Iterator[db.Connection]:
        with self._engine.begin() as connection:
            yield connection

    def has_table(self, table_name: str) -> bool:
        return db.inspect(self._engine).has_table(table_name)

    def dispose(self) -> None:
        super().dispose()  # type: ignore[no-untyped-call]
        self._engine.dispose()
