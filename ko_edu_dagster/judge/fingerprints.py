"""Hashes of the settings that determine a result. They need no network, and hash a file's content, not its path."""

from dataclasses import dataclass
from pathlib import Path

import xxhash

from ko_edu_dagster.classifier.registry import BUILTIN_MODEL_PATH
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import BUILTIN_MODEL, Comparison, JudgeSettings
from ko_edu_dagster.sources.file_discovery import list_local_files
from ko_edu_dagster.utils.hashing import hash_file, hash_json

# Incrementing a version invalidates every stored result of that kind.
_PROTOCOL_VERSION = 1
_WINDOW_VERSION = 1
_AUDIT_VERSION = 1
_AGREEMENT_VERSION = 1

_WEIGHT_SAMPLE_COUNT = 64

TOMBSTONE_DIRECTORY = "tombstones"
SET_ASIDE_DIRECTORY = "set-aside"
TOKENIZER_HINT = (
    "Documents are truncated with the judge's tokenizer, so set tokenizer in [judge] to the model's name on the Hub, "
    "or to a directory with its tokenizer.json. For a closed model, use an open model's tokenizer."
)


@dataclass(frozen=True)
class Sampling:
    """The decoding parameters of a generated answer."""

    temperature: float
    seed: int


GREEDY = Sampling(temperature=0, seed=0)


def get_edge_case_path(settings: JudgeSettings) -> Path:
    """Return `settings.edge_cases`, or the path of the shipped edge cases."""
    return Path(settings.edge_cases) if settings.edge_cases else Path(__file__).with_name("edge_cases.jsonl")


def get_tokenizer_source(settings: JudgeSettings) -> tuple[str, str | None]:
    """Return the directory or Hub name of the judge's tokenizer, and its revision."""
    name = settings.tokenizer or settings.model
    if name == settings.model:
        return name, settings.revision
    if Path(name).is_absolute():
        return name, None
    name, _, revision = name.partition("@")
    return name, revision or None


def _hash_required_file(path: Path, hint: str = "") -> str:
    try:
        return hash_file(path)
    except OSError as error:
        raise KoEduError(f"Cannot read {path}, which [judge] needs: {error.strerror}. {hint}".strip()) from None


def _hash_weights(model_directory: Path) -> list[str]:
    """Hash evenly spaced blocks of each weight file: the files are large, and training changes every block."""
    digests = [_hash_required_file(model_directory / "config.json")]
    extensions = (".safetensors", ".bin", ".pt", ".gguf")
    for path in sorted(path for path in model_directory.iterdir() if path.suffix in extensions):
        size = path.stat().st_size
        hasher = xxhash.xxh3_128(str(size).encode())
        with path.open("rb") as file:
            for sample_index in range(_WEIGHT_SAMPLE_COUNT):
                file.seek(size * sample_index // _WEIGHT_SAMPLE_COUNT)
                hasher.update(file.read(4096))
        digests.append(hasher.hexdigest())
    return digests


def get_judge_fingerprint(settings: JudgeSettings, sampling: Sampling | None = None) -> str:
    """Return the hash of every part of a judgement's key except the text.

    Args:
        settings: The judge.
        sampling: If given, the fingerprint is that of answers generated with these parameters, even in readout mode.
    """
    if settings.kind == "builtin":
        return hash_json([_PROTOCOL_VERSION, BUILTIN_MODEL, _hash_required_file(BUILTIN_MODEL_PATH)])
    directory = settings.model_directory
    model = _hash_weights(directory) if directory else [settings.model, settings.revision]
    mode = "generate" if sampling and settings.mode == "readout" else settings.mode
    decoding = [mode, [sampling.temperature, sampling.seed] if sampling and sampling != GREEDY else None]
    return hash_json([_PROTOCOL_VERSION, load_rubric(settings).digest, model, decoding])


def get_window_fingerprint(settings: JudgeSettings) -> str:
    """Return the hash of the `settings` that determine where a document is truncated."""
    if settings.kind == "builtin":
        return hash_json([_WINDOW_VERSION, BUILTIN_MODEL])
    name, revision = get_tokenizer_source(settings)
    path = Path(name, "tokenizer.json")
    tokenizer = _hash_required_file(path, TOKENIZER_HINT) if path.is_absolute() else [name, revision]
    return hash_json([_WINDOW_VERSION, tokenizer, settings.document_tokens])


def _get_score_fingerprints(settings: JudgeSettings) -> list[str]:
    return [get_judge_fingerprint(settings), get_window_fingerprint(settings), load_rubric(settings).rule_digest]


def get_audit_fingerprint(settings: JudgeSettings) -> str:
    """Return the hash of the `settings` that determine the audit's result."""
    edge_case_hash = _hash_required_file(get_edge_case_path(settings))
    return hash_json([_AUDIT_VERSION, _get_score_fingerprints(settings), edge_case_hash])


def _describe_comparison(settings: JudgeSettings, comparison: Comparison) -> object:
    if comparison.path is None:
        return [comparison.label, get_judge_fingerprint(settings.derive_comparison_settings(comparison))]
    if "://" in comparison.path:
        content: object = [comparison.path, comparison.revision]
    else:
        content = list(map(_hash_required_file, list_local_files(comparison.path, comparison.format)))
    format_setting = [comparison.format] if comparison.format else []
    return [comparison.label, content, comparison.text, comparison.score, comparison.split, *format_setting]


def get_agreement_fingerprint(settings: JudgeSettings) -> str:
    """Return the hash of the `settings` that determine the agreement statistics."""
    comparisons = [_describe_comparison(settings, comparison) for comparison in settings.compare]
    sample_parameters = settings.agreement_sample, settings.agreement_temperature
    return hash_json([_AGREEMENT_VERSION, _get_score_fingerprints(settings), *sample_parameters, comparisons])


def list_tombstone_files(cache_directory: Path, fingerprint: str) -> list[str]:
    """Return the names of the files that `ko-edu set-aside` wrote under the judge's `fingerprint`."""
    return sorted(path.name for path in (cache_directory / fingerprint / TOMBSTONE_DIRECTORY).glob("*.log"))


def list_audit_resets(cache_directory: Path, fingerprint: str) -> list[str]:
    """Return the names of the audit records that `ko-edu set-aside` withdrew under the judge's `fingerprint`."""
    return sorted(path.name for path in (cache_directory / fingerprint / SET_ASIDE_DIRECTORY).glob("audit-*.json"))
