"""Render a model card: Markdown with the Hub's front matter."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ko_edu_dagster.classifier.base import Classifier
from ko_edu_dagster.classifier.registry import get_classifier_kind

_METRIC_TITLES = {
    "documents": "Documents",
    "spearman": "Spearman",
    "average_precision": "Average precision",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
}
_VIEW_TITLES = {
    "natural": "natural mix",
    "test": "as sampled",
    "natural_without_middle": "natural mix, without the middle score",
    "test_without_middle": "as sampled, without the middle score",
}
_STOCK_FASTTEXT_USAGE = """
It is a plain fastText model, so stock fastText loads it, and so does datatrove with `newline_replacement=" "`:

```python
import fasttext

fasttext.load_model("model.bin").predict(text.replace("\\n", " "))  # __label__high_quality or __label__low_quality
```
"""


def render_model_card(
    classifier: Classifier,
    metrics: Mapping[str, Any],
    *,
    judge: str | None = None,
    rubric: str | None = None,
    train_documents: int | None = None,
    dataset: str | None = None,
    license: str | None = None,
) -> str:
    """Return the model card of `classifier`.

    Args:
        classifier: The model.
        metrics: Its result from `evaluate_classifier`.
        judge: The name of the model that labelled the training set.
        rubric: The name of the rubric.
        train_documents: The size of the training set.
        dataset: The Hub id of the training set.
        license: A Hub licence id.
    """
    front_matter = {
        "language": ["ko"],
        "pipeline_tag": "text-classification",
        "library_name": "fasttext" if classifier.kind == "fasttext" else "ko-edu",
        "tags": ["ko-edu", "data-quality", "data-filtering"],
        "datasets": [dataset] if dataset else None,
        "license": license,
    }
    header = "\n".join(f"{key}: {json.dumps(value)}" for key, value in front_matter.items() if value)
    good_label, file_name = metrics["good_label"], get_classifier_kind(classifier.kind).model_file_name
    documents = "documents" if train_documents is None else f"{train_documents:,} documents"
    training_data = f"{documents} that were model-labelled" + (f" by {_escape_markdown(judge)}" if judge else "")
    training_data += f" with the {_escape_markdown(rubric)} rubric" if rubric else ""
    models = {"This model": metrics, "Length only": metrics["baselines"]["length"]}
    models["Majority class"] = metrics["baselines"]["majority"]
    overall = {
        f"{name}, {title}": views[view] for view, title in _VIEW_TITLES.items() for name, views in models.items()
    }
    sources = {source: views["test"] for source, views in metrics["sources"].items()}
    matrix = metrics["confusion"]
    cells = ([label, *row] for label, row in zip(matrix["labels"], matrix["counts"], strict=True))
    return f"""---
{header}
---

# Korean educational-quality classifier ({classifier.kind})

{classifier.describe_method()} It was fitted to {training_data}.

## Use

```bash
ko-edu filter corpus/ -o kept.parquet --model {file_name} --min-score {classifier.threshold:g}
```

```python
from ko_edu_dagster import load_classifier

load_classifier("{file_name}").score(["첫 번째 문서", "두 번째 문서"])
```
{_STOCK_FASTTEXT_USAGE if classifier.kind == "fasttext" else ""}
## Results

On {metrics["documents"]:,} test documents that took no part in training. Precision, recall and F1 are for a label of \
{good_label} or more, at a score of {classifier.threshold:g} or more. "Natural mix" weighs the documents by how common \
each label is in real data.

{_render_metrics_table("Model", overall)}

{_render_metrics_table("Source", sources)}

{_render_table(["Label", *(f"Predicted {name}" for name in matrix["predicted"])], cells)}

## Limits

The figures measure agreement with the judge, and the model shares its biases. It goes by wording, not by whether a \
text is true, safe or free to use, and it is meant for Korean text like that of its sources.
"""


def _render_metrics_table(title: str, rows: Mapping[str, Mapping[str, float | None]]) -> str:
    return _render_table(
        [title, *_METRIC_TITLES.values()], ([name, *(row[key] for key in _METRIC_TITLES)] for name, row in rows.items())
    )


def _render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[*map(_format_cell, row)] for row in (header, *rows)]
    lines.insert(1, ["---", *["--:"] * (len(header) - 1)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _format_cell(value: object) -> str:
    if isinstance(value, str):
        return _escape_markdown(value)
    return "n/a" if value is None else f"{value:.3f}" if isinstance(value, float) else f"{value:,}"


def _escape_markdown(text: str) -> str:
    """Escape `text` so that Markdown renders it literally."""
    return re.sub(r"([\\`*\[\]<>|&!#~$]|(?<!\w)_)", r"\\\1", " ".join(text.split()))
