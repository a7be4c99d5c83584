"""Build the model's input from the rubric and a document: a user message, or that message in the chat template."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ko_edu_dagster.judge.rubric import PLACEHOLDER, Rubric
from ko_edu_dagster.judge.tokenizer import JudgeTokenizer

# A template that prints the current date would make judgements irreproducible.
_FIXED_DATE = datetime(2026, 1, 1)
# Also covers a server whose tokenizer is unavailable.
_COMMON_CONTROL_TOKENS = (
    r"<[|｜][^\s<>]{1,40}>|<[^\s<>]{1,40}\|>|<(?:start|end)_of_\w{1,20}>|<[be]os>"
    r"|</?(?:s|think|tool_call|tool_response)>|\[/?(?:INST|SYSTEM_PROMPT)\]"
)
_ZERO_WIDTH_SPACE = "\u200b"


class ReadoutUnsupportedError(Exception):
    """The tokenizer does not support readout of this rubric. The message gives the reason."""


@dataclass(frozen=True)
class TemplateParts:
    """The rendered chat template before the document, and from the document's end to the start of the answer."""

    prefix: str
    suffix: str
    strips_end: bool
    """Whether the template removes the document's trailing whitespace."""


def _raise_template_error(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def render_chat(tokenizer: JudgeTokenizer, message: str) -> str:
    """Render one user `message` as transformers does. The template of `tokenizer` is untrusted, so it is sandboxed.

    Raises:
        ReadoutUnsupportedError: The template is missing or fails.
    """
    if not tokenizer.chat_template:
        raise ReadoutUnsupportedError("its tokenizer has no chat template")
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    environment.globals.update(raise_exception=_raise_template_error, strftime_now=_FIXED_DATE.strftime)
    special_tokens = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in tokenizer.config.items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }
    # `generation` tags only mark the assistant's tokens for training.
    source = re.sub(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})", r"\1with\2", tokenizer.chat_template)
    try:
        return environment.from_string(source).render(
            messages=[{"role": "user", "content": message}],
            add_generation_prompt=True,
            enable_thinking=False,
            tools=None,
            documents=None,
            **special_tokens,
        )
    except (jinja2.TemplateError, TypeError, ValueError, OverflowError) as error:
        raise ReadoutUnsupportedError(f"its chat template fails ({error})") from None


@lru_cache(maxsize=4)
def split_chat_template(tokenizer: JudgeTokenizer, rubric_prompt: str) -> TemplateParts:
    """Render `rubric_prompt` with the chat template of `tokenizer`, and split it at the document's placeholder."""
    padded_parts = render_chat(tokenizer, rubric_prompt.replace(PLACEHOLDER, PLACEHOLDER + " ")).split(PLACEHOLDER)
    parts = render_chat(tokenizer, rubric_prompt).split(PLACEHOLDER)
    if len(parts) != 2:
        raise ReadoutUnsupportedError("its chat template does not include the message exactly once")
    return TemplateParts(parts[0], parts[1], strips_end=padded_parts == parts)


@lru_cache(maxsize=4)
def _compile_control_token_pattern(tokenizer: JudgeTokenizer | None) -> re.Pattern[str]:
    """Match the first character of each control token."""
    control_tokens = tokenizer.control_tokens if tokenizer else []
    # Numbered tokens (<unused0> to <unused6241>) share one pattern.
    patterns = {re.sub(r"\d+", r"\\d+", re.escape(token)) for token in control_tokens}
    initials = re.escape("".join({token[0] for token in control_tokens} | {"<", "["}))
    return re.compile(f"(?=[{initials}])(?={'|'.join([_COMMON_CONTROL_TOKENS, *sorted(patterns)])})(.)", re.S)


def build_user_message(rubric: Rubric, tokenizer: JudgeTokenizer | None, document: str) -> str:
    """Insert `document` into the prompt of `rubric`, with a zero-width space in each control token of `tokenizer`.

    The server tokenizes a chat message itself, and would otherwise parse those strings as control tokens.
    """
    prefix, _, suffix = rubric.prompt.partition(PLACEHOLDER)
    return prefix + _compile_control_token_pattern(tokenizer).sub(rf"\1{_ZERO_WIDTH_SPACE}", document) + suffix
