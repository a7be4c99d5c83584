"""Logging the rejected and blank rows of a stand-alone command's inputs."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.batch import Batch
from ko_edu_dagster.sources.types import EMPTY_TEXT
from ko_edu_dagster.utils.arrow_buffers import combine_chunks, to_numpy
from ko_edu_dagster.utils.progress import log

_MAX_LOGGED_REJECTIONS = 5


@dataclass
class RejectionSummary:
    """Row counts of a read. `filter` stores the fields in its checkpoint, so their names are a stored format."""

    kept: int = 0
    rejected: int = 0
    unreadable: int = 0
    blank: int = 0
    first_blank: str = ""

    def add(self, batch: Batch) -> None:
        """Count the rows of `batch`, and log the first few rejections."""
        for row in batch.rejected.to_pylist():
            if self.rejected < _MAX_LOGGED_REJECTIONS:
                log.warning(f"Rejected {row['file']}:{row['row']}: {row['reason']}")
            self.rejected += 1
            self.unreadable += not row["reason"].startswith(EMPTY_TEXT)
        documents = batch.documents
        self.kept += len(documents)
        blank_indices = np.flatnonzero(to_numpy(combine_chunks(pc.binary_length(documents["text"]))) == 0)
        if len(blank_indices):
            self.blank += len(blank_indices)
            index = blank_indices[0]
            self.first_blank = self.first_blank or f"{documents['file'][index]}:{documents['row'][index]}"

    def report_totals(self) -> None:
        """Log the totals, and raise `KoEduError` if more rows were unreadable than were kept."""
        of_total = f"of {self.rejected + self.kept:,} rows"
        if self.blank:
            log.warning(
                f"{self.blank:,} {of_total} have no text, such as {self.first_blank}, and get the lowest score."
            )
        if self.rejected:
            log.warning(f"Rejected {self.rejected:,} {of_total}.")
        if self.unreadable > self.kept:
            raise KoEduError(f"The input is mostly unreadable ({self.unreadable:,} {of_total}); see above.")
