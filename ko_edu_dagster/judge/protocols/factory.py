"""Build the request protocols that a judge's settings and tokenizer allow."""

from dataclasses import dataclass

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.prompt import ReadoutUnsupportedError
from ko_edu_dagster.judge.protocols.generate import GenerateProtocol
from ko_edu_dagster.judge.protocols.logprobs import ReadoutProtocol
from ko_edu_dagster.judge.rubric import Rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.judge.tokenizer import JudgeTokenizer, load_tokenizer
from ko_edu_dagster.utils.progress import log


@dataclass(frozen=True)
class Protocols:
    readout: ReadoutProtocol | None
    generate: GenerateProtocol


def _load_optional_tokenizer(settings: JudgeSettings) -> JudgeTokenizer | None:
    """A compared judge behind an API receives truncated texts, so it needs no tokenizer."""
    try:
        return load_tokenizer(settings)
    except KoEduError:
        if settings.kind == "server" and not settings.tokenizer:
            return None
        raise


def prepare_protocols(settings: JudgeSettings, rubric: Rubric) -> Protocols:
    """Return the protocols for `rubric`. Readout is None unless `settings` select it and the tokenizer supports it."""
    tokenizer, readout = _load_optional_tokenizer(settings), None
    if settings.mode == "readout":
        try:
            if tokenizer is None:
                raise ReadoutUnsupportedError("its tokenizer is unavailable (set tokenizer in [judge])")
            readout = ReadoutProtocol(rubric, tokenizer, settings.model)
        except ReadoutUnsupportedError as error:
            log.warning(f"Using generate, which is slower than readout, for {settings.model_name}: {error}.")
    return Protocols(readout, GenerateProtocol(settings, rubric, tokenizer))
