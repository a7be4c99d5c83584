"""Load a model of any registered kind."""

from pathlib import Path

from ko_edu_dagster.classifier.base import Classifier
from ko_edu_dagster.classifier.registry import BUILTIN_MODEL_PATH, CLASSIFIER_KINDS, ClassifierKind
from ko_edu_dagster.errors import KoEduError

ModelReference = str | Path | Classifier | None

_MODEL_HINT = "Pass a model written by `ko-edu train`, or a fastText model."


def load_classifier(
    model: ModelReference = None, *, positive_label: str | None = None, detectors: bool | None = None
) -> Classifier:
    """Load a classifier.

    Args:
        model: The path of a model, a directory that contains exactly one, or a loaded classifier. The default, and
            `"builtin"`, is the builtin model.
        positive_label: For a third-party fastText model, the class whose probability is the score.
        detectors: Whether the spam and corruption detectors cap the scores. None selects the model's default.

    Raises:
        KoEduError: `model` does not exist, is corrupt, or is of no registered kind.
    """
    if isinstance(model, Classifier) and detectors is None:
        return model
    classifier = model if isinstance(model, Classifier) else _load_model(model, positive_label)
    if not (classifier.uses_detectors if detectors is None else detectors):
        return classifier.get_uncapped()
    # Imported late, so that a kind without detectors does not load numba.
    from ko_edu_dagster.classifier.detectors.capped import CappedClassifier

    return CappedClassifier(classifier.get_uncapped())


def _load_model(model: str | Path | None, positive_label: str | None) -> Classifier:
    path = _resolve_model_path(model)
    if not (kind := _detect_kind(path)):
        raise KoEduError(f"{path} is corrupt or is not a model. {_MODEL_HINT}")
    return kind.load(path, positive_label)


def _detect_kind(path: Path) -> ClassifierKind | None:
    return next((kind for kind in CLASSIFIER_KINDS.values() if kind.is_model(path)), None)


def _resolve_model_path(model: str | Path | None) -> Path:
    path = BUILTIN_MODEL_PATH if model is None else Path(model).expanduser()
    if path.is_dir() and not _detect_kind(path):
        names = dict.fromkeys(kind.model_file_name for kind in CLASSIFIER_KINDS.values())
        candidates = [path / name for name in names if (path / name).exists()]
        if len(candidates) != 1:
            raise KoEduError(
                f"The directory {path} contains {len(candidates)} models; expected exactly one of {', '.join(names)}. "
                "Pass the model's own path."
            )
        return candidates[0]
    if path.exists():
        return path
    if model == "builtin":
        return BUILTIN_MODEL_PATH
    raise KoEduError(f"There is no model at {path}. {_MODEL_HINT}")
