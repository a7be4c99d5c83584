"""The base class of every classifier kind."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np

from ko_edu_dagster.classifier.text_buffer import TextBuffer, pack_texts
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.writers.columns import get_unused_column_name

Predictions = dict[str, np.ndarray]

RANK_COLUMN = "rank_score"
"""Orders documents as `score` does, but is not clipped at the top of the score range."""


class Classifier(ABC):
    """Scores texts. A `texts` argument is any iterable of strings, or an Arrow or Polars column; null is empty text.

    Attributes:
        kind: The name under which the kind is registered.
        lowest: The minimum score.
        highest: The maximum score.
        threshold: The minimum score of a document that is predicted to be good.
        digest: A hash of everything that determines the scores.
        uses_detectors: Whether `load_classifier` caps the scores with the detectors by default.
    """

    kind: str
    lowest: float
    highest: float
    threshold: float
    digest: str
    uses_detectors: bool = True

    @abstractmethod
    def compute_outputs(self, texts: TextBuffer) -> Predictions:
        """Return `score`, `RANK_COLUMN` and any columns of the kind's own, each with one value per text."""

    def create_executor(self) -> Executor | None:
        """Return an executor on which scoring uses every core, or None if threads do."""
        return None

    def get_uncapped(self) -> "Classifier":
        """Return this classifier without the detectors."""
        return self

    def describe_method(self) -> str:
        """Return the Markdown sentences that open the model card."""
        return f"A `{self.kind}` classifier. `score` ranges from {self.lowest:g} to {self.highest:g}."

    def predict(self, texts: Any) -> Predictions:
        """Return the output columns for `texts`: `score`, `cap_reason` if the detectors are on, and the kind's own."""
        return {name: values for name, values in self.compute_outputs(pack_texts(texts)).items() if name != RANK_COLUMN}

    def score(self, texts: Any) -> np.ndarray:
        """Return one score per item of `texts`."""
        return self.compute_outputs(pack_texts(texts))["score"]

    def __call__(self, example: Mapping[str, Any], text: str = "text") -> dict[str, Any]:
        """Return the output columns for one `datasets.map` example or batch.

        Args:
            example: A row or a batch. A column that has an output's name is preserved as `input_<name>`.
            text: The name of the text column.
        """
        if isinstance(example, str | list):
            raise KoEduError("Calling a classifier is for `datasets.map`. For texts, write classifier.score([text]).")
        if text not in example:
            raise KoEduError(
                f"The data set has no column {text!r}; its columns are {', '.join(example)}. "
                'Pass fn_kwargs={"text": COLUMN} to `map`.'
            )
        texts = example[text]
        is_batch = not (texts is None or isinstance(texts, str))
        columns: dict[str, Any] = {}
        for name, values in self.predict(texts if is_batch else [texts]).items():
            if name in example:
                columns[get_unused_column_name(name, example)] = example[name]
            columns[name] = values.tolist() if is_batch else values.tolist()[0]
        return columns
