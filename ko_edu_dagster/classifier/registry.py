"""The registry of classifier kinds. It imports no numerical library, because `status` and the config read it."""

import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ko_edu_dagster.classifier.encoder.settings import HEADER_FILE_NAME, EncoderOptions
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.metrics.score_range import ScoreRange
from ko_edu_dagster.utils.hashing import hash_file, hash_json

if TYPE_CHECKING:
    from ko_edu_dagster.classifier.base import Classifier
    from ko_edu_dagster.classifier.training_set import TrainingJob

BUILTIN_MODEL_PATH = Path(__file__).parent / "builtin" / "model.safetensors"

CAP_REASON_COLUMN = "cap_reason"
CAP_REASONS = (
    *("gambling_spam", "adult_spam", "loan_spam", "seo_spam"),
    *("mojibake", "replacement_characters", "repetition"),
)
"""The values of `CAP_REASON_COLUMN`, one per detector."""

_DETECTORS_CODE_VERSION = 2
"""Raise it when a change to the detectors' code or keywords changes a score."""

_FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")


@dataclass(frozen=True, kw_only=True)
class ClassifierKind:
    """How one kind of classifier is trained, recognised and loaded.

    Attributes:
        name: The value of `--kind`, and the partition key of the `classifier` asset.
        model_file_name: The name of the model's file or directory inside a model version's directory.
        is_directory: Whether the model is a directory rather than one file.
        pool: The concurrency pool in which the kind is trained and scores.
        option_names: The keys that `TrainingJob.options` may have.
        train: Fits a model to a `TrainingJob` and writes it to the given path, which does not exist yet.
        is_model: Whether an existing path holds a model of this kind. It must not raise on other content.
        load: Opens the model at a path, given the `positive_label` argument of `load_classifier`.
        get_score_range: Maps a rubric's score range to the `(lowest, highest)` score of a model trained on it.
    """

    name: str
    model_file_name: str
    is_directory: bool
    pool: Literal["cpu", "gpu"]
    option_names: tuple[str, ...]
    train: Callable[["TrainingJob", Path], None]
    is_model: Callable[[Path], bool]
    load: Callable[[Path, str | None], "Classifier"]
    get_score_range: Callable[[ScoreRange], tuple[float, float]]


CLASSIFIER_KINDS: dict[str, ClassifierKind] = {}


def register_classifier_kind(kind: ClassifierKind) -> None:
    """Add `kind` to `CLASSIFIER_KINDS`.

    Raises:
        ValueError: `kind.name` is registered already, or cannot serve as a partition key and a directory name.
    """
    if kind.name in CLASSIFIER_KINDS:
        raise ValueError(f"A classifier kind named {kind.name!r} is already registered.")
    if not re.fullmatch(r"[a-z][a-z0-9_]*", kind.name):
        raise ValueError(f"Invalid classifier kind name={kind.name!r}: use lowercase letters, digits and underscores.")
    CLASSIFIER_KINDS[kind.name] = kind


def get_classifier_kind(name: str) -> ClassifierKind:
    """Return the kind registered as `name`.

    Raises:
        KoEduError: No kind has that name.
    """
    if name not in CLASSIFIER_KINDS:
        raise KoEduError(f"Unknown classifier kind {name!r}. Expected one of: {', '.join(CLASSIFIER_KINDS)}.")
    return CLASSIFIER_KINDS[name]


@cache
def get_detectors_fingerprint(builtin_directory: Path = BUILTIN_MODEL_PATH.parent) -> str:
    """Return a hash that changes when the detectors, whose weights are in `builtin_directory`, change a score."""
    return hash_json([_DETECTORS_CODE_VERSION, *map(hash_file, sorted(builtin_directory.glob("*.safetensors")))])


def list_model_files(path: Path) -> list[Path]:
    """Return the files of the model at `path`, which is a file or a directory."""
    return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def hash_model(path: Path, get_file_hash: Callable[[Path], str] = hash_file) -> str:
    """Return the content hash of the model at `path`, from `get_file_hash` of each of its files."""
    if not path.is_dir():
        return get_file_hash(path)
    return hash_json({file.relative_to(path).as_posix(): get_file_hash(file) for file in list_model_files(path)})


def import_lazily(reference: str) -> Callable[..., Any]:
    """Return a proxy that imports the function at `reference` (`module:name`) when it is called."""
    return lambda *arguments: pkgutil.resolve_name(reference)(*arguments)


def read_file_header(path: Path, size: int) -> bytes:
    """Return the first `size` bytes of `path`, or no bytes if it is not a file."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)


register_classifier_kind(
    ClassifierKind(
        name="ngram",
        model_file_name=BUILTIN_MODEL_PATH.name,
        is_directory=False,
        pool="cpu",
        option_names=(),
        train=import_lazily("ko_edu_dagster.classifier.ngram.training:train_ngram"),
        # A safetensors file starts with an 8-byte length and a JSON header, whose first key is the metadata.
        is_model=lambda path: b'{"__metadata__":{"ko-edu":' in read_file_header(path, 64),
        load=import_lazily("ko_edu_dagster.classifier.ngram.model:load_ngram"),
        get_score_range=lambda rubric_range: (rubric_range.lowest, rubric_range.highest),
    )
)
register_classifier_kind(
    ClassifierKind(
        name="fasttext",
        model_file_name="model.bin",
        is_directory=False,
        pool="cpu",
        option_names=(),
        train=import_lazily("ko_edu_dagster.classifier.fasttext.training:train_fasttext"),
        is_model=lambda path: read_file_header(path, len(_FASTTEXT_MAGIC)) == _FASTTEXT_MAGIC,
        load=import_lazily("ko_edu_dagster.classifier.fasttext.model:FastTextClassifier"),
        get_score_range=lambda rubric_range: (0.0, 1.0),
    )
)
register_classifier_kind(
    ClassifierKind(
        name="encoder",
        model_file_name="encoder",
        is_directory=True,
        pool="gpu",
        option_names=tuple(field.name for field in fields(EncoderOptions)),
        train=import_lazily("ko_edu_dagster.classifier.encoder.training:train_encoder"),
        is_model=lambda path: (path / HEADER_FILE_NAME).is_file(),
        load=import_lazily("ko_edu_dagster.classifier.encoder.model:load_encoder"),
        get_score_range=lambda rubric_range: (rubric_range.lowest, rubric_range.highest),
    )
)
