"""Train a model of any registered kind on files of labelled text."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ko_edu_dagster.classifier.labels import LABEL_COLUMN, LabelReader
from ko_edu_dagster.classifier.registry import ClassifierKind, get_classifier_kind
from ko_edu_dagster.classifier.training_set import MIN_LABEL_COUNT, TrainingJob, TrainingSet, open_training_set
from ko_edu_dagster.classifier.training_set import TooFewLabelsError as TooFewLabelsError
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.metrics.score_range import SHIPPED_SCORE_RANGES, ScoreRange
from ko_edu_dagster.sources.file_discovery import is_data_file
from ko_edu_dagster.sources.reading import refuse_overwrite
from ko_edu_dagster.sources.source import Inputs, to_string_list
from ko_edu_dagster.utils.atomic_write import fsync_path, make_temporary_path, write_atomically
from ko_edu_dagster.utils.progress import log

MAX_WINDOW = 1_000_000


@dataclass(frozen=True)
class TrainingResult:
    """The model's path and kind, the rubric's range, the characters learnt from per text, and the label counts."""

    path: Path
    kind: str
    scale: ScoreRange
    window: int
    label_counts: dict[int, int]


def train_classifier(
    inputs: Inputs,
    output: str | Path,
    *,
    kind: str = "ngram",
    scale: ScoreRange | tuple[int, int] | None = None,
    window: int | None = None,
    natural: Mapping[int, float] | None = None,
    text: Sequence[str] = (),
    label: str = LABEL_COLUMN,
    detectors: bool | None = None,
    format: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> TrainingResult:
    """Fit a classifier to labelled texts. On a CPU, the same labels always give the same model.

    Args:
        inputs: Files, directories, globs or remote addresses. Where a text occurs twice, its later label is used.
        output: The model's path. For a single-file kind, it may also be a directory to write the file into.
        kind: The name of a registered classifier kind.
        scale: The rubric's lowest and highest score. By default 0-4, or 1-5 if the labels have a 5 and no 0.
        window: The number of leading characters of each text to learn from. By default, as many as the judge saw.
        natural: The count or share of each label in real data, if the training labels were sampled more evenly.
            An `ngram` model is calibrated to it.
        text: The columns that form the text; by default, `text`.
        label: The column that holds the labels.
        detectors: Whether the spam and corruption detectors cap this model's scores by default. None means that they
            do if `label` is `quality_score` and the scale is that of a shipped rubric. Otherwise an `ngram` model
            also has no gate against padding.
        format: The input format, where the file extension does not determine it.
        options: Settings specific to `kind`. `encoder` takes `base_model`, `revision` and `fine_tune`.

    Raises:
        TooFewLabelsError: The labels are too few, or have too few classes, for `kind`.
        KoEduError: An argument or an input is invalid.
    """
    classifier_kind = get_classifier_kind(kind)
    if unknown := sorted((options or {}).keys() - classifier_kind.option_names):
        supported = ", ".join(classifier_kind.option_names) or "none"
        raise KoEduError(f"The {kind} kind has no option {unknown[0]!r}. Its options: {supported}.")
    if window is not None and not 0 < window <= MAX_WINDOW:
        raise KoEduError(f"Invalid window={window:,}: expected 1 to {MAX_WINDOW:,} characters.")
    paths = to_string_list(inputs)
    model_path = _resolve_output_path(output, classifier_kind, paths, format)
    labels = LabelReader(paths, text, label, format)
    open_output = write_directory_atomically if classifier_kind.is_directory else write_atomically
    with open_output(model_path) as temporary, open_training_set(labels, window, model_path.parent) as training_set:
        score_range = labels.resolve_score_range(ScoreRange(*scale) if isinstance(scale, tuple) else scale)
        if training_set.duplicate_count:
            log.info(f"{training_set.duplicate_count:,} texts occur again later in the input; the last label is used.")
        _check_label_counts(training_set, score_range)
        if detectors is None:
            detectors = label == LABEL_COLUMN and score_range in SHIPPED_SCORE_RANGES
        checkpoint_directory = model_path.with_name(f".{model_path.name}.checkpoint")
        job = TrainingJob(training_set, score_range, natural, detectors, options or {}, checkpoint_directory)
        classifier_kind.train(job, temporary)
        return TrainingResult(model_path, kind, score_range, training_set.window, training_set.count_labels())


def _resolve_output_path(
    output: str | Path, kind: ClassifierKind, input_paths: Sequence[str], format: str | None
) -> Path:
    path = Path(output).expanduser()
    if kind.is_directory:
        if path.exists() and not kind.is_model(path) and (path.is_file() or any(path.iterdir())):
            raise KoEduError(f"{path} exists and is not a model of the {kind.name} kind. Choose a new directory.")
        return path.absolute()
    if str(output).endswith("/") or path.is_dir():
        path /= kind.model_file_name
    if path.suffix:
        refuse_overwrite(input_paths, path, format)
    if is_data_file(path.name):
        raise KoEduError(f"{path} has the extension of a data file. Use a name such as {kind.model_file_name}.")
    return path


@contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path at which to create a directory that replaces `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary, previous = make_temporary_path(path), make_temporary_path(path)
    try:
        yield temporary
        for entry in (*temporary.rglob("*"), temporary):
            fsync_path(entry)
        if path.exists():
            path.rename(previous)
        temporary.rename(path)
        fsync_path(path.parent)
        shutil.rmtree(previous, ignore_errors=True)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _check_label_counts(training_set: TrainingSet, score_range: ScoreRange) -> None:
    counts, summary = training_set.count_labels(), training_set.format_label_counts()
    if len(training_set) < MIN_LABEL_COUNT:
        raise TooFewLabelsError(
            f"Too few labels: {len(training_set)} distinct labelled texts. Training needs at least {MIN_LABEL_COUNT}, "
            "and a few hundred for a good model. Label more documents."
        )
    if len(counts) == 1:
        raise TooFewLabelsError(f"The labels have only one class ({summary}). Add documents with other scores.")
    if max(counts) < score_range.good:
        log.warning(f"No label is {score_range.good} or more ({summary}), so no document will be predicted to be good.")
