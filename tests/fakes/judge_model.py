"""The fake judge's model: it extracts the document from a prompt, and answers as a function of that document."""

import json
import math
import re
import zlib
from functools import cached_property, lru_cache

from ko_edu_dagster.judge.fingerprints import get_edge_case_path
from ko_edu_dagster.judge.prompt import ReadoutUnsupportedError, split_chat_template
from ko_edu_dagster.judge.protocols.generate import build_answer_schema
from ko_edu_dagster.judge.rubric import PLACEHOLDER, load_rubric
from ko_edu_dagster.judge.settings import SHIPPED_RUBRICS, JudgeSettings
from ko_edu_dagster.judge.tokenizer import load_tokenizer
from tests.fakes.judge_tokenizer import get_token_bytes

# The published train set's percentages of scores 0 to 4.
SCORE_PERCENTILES = [0] * 13 + [1] * 52 + [2] * 23 + [3] * 9 + [4] * 3
EDGE_CASE_COLUMNS = {
    "content_value": "content_score",
    "critical_dependency_missing": "critical_error",
    "noncritical_damage": "noncritical_error",
} | dict.fromkeys(("content", "language", "orthography"), "three_axis_score")
EDGE_CASE_PREFIX_LENGTH = 48


class FakeJudgeModel:
    """`competent` passes the audit. `score(document) -> 0..4` replaces the hash for texts that are not edge cases.

    `prompts` are additional rubric wordings. Setting `faulty_score(document) -> 0..4` overrides every answer.
    """

    def __init__(self, tokenizer, *, prompts=(), competent=True, score=None):
        self.tokenizer = load_tokenizer(JudgeSettings(tokenizer=str(tokenizer)))
        self.token_bytes = get_token_bytes(self.tokenizer.full)
        self.competent, self.score, self.faulty_score = competent, score, None
        rubrics = [load_rubric(JudgeSettings(rubric=name)) for name in SHIPPED_RUBRICS]
        known_prompts = [prompt.strip() for prompt in (*(rubric.prompt for rubric in rubrics), *prompts)]
        self.prompts = [prompt.partition(PLACEHOLDER)[::2] for prompt in known_prompts]
        self.known_fields = {
            key: value for rubric in rubrics for key, value in build_answer_schema(rubric)["properties"].items()
        }
        """The JSON schema of each key requested so far, for answers without a schema."""
        try:
            parts = split_chat_template(self.tokenizer, PLACEHOLDER)
            self.template_prefix, self.template_suffix = parts.prefix.encode(), parts.suffix.encode()
            prefixes = [split_chat_template(self.tokenizer, prompt).prefix for prompt in known_prompts]
            self.prefix_ids = list(map(self.tokenizer.encode_markup, prefixes))
        except ReadoutUnsupportedError:
            self.template_prefix, self.template_suffix, self.prefix_ids = b"", b"{", []
        self.decode_candidates = lru_cache(maxsize=1024)(self._decode_candidates)

    @cached_property
    def edge_cases(self):
        lines = get_edge_case_path(JudgeSettings()).read_text(encoding="utf-8").splitlines()
        return {case["text"].strip()[:EDGE_CASE_PREFIX_LENGTH]: case for case in map(json.loads, lines)}

    def find_edge_case(self, document):
        return self.edge_cases.get(document[:EDGE_CASE_PREFIX_LENGTH])

    def parse_chat_message(self, message):
        """Return the document and the character count of a known rubric. An unknown rubric counts as document."""
        for prefix, suffix in self.prompts:
            if message.startswith(prefix.rstrip()):
                return message[len(prefix) :].removesuffix(suffix).replace("\u200b", "").strip(), len(prefix)
        return message.replace("\u200b", "").strip(), 0

    def parse_readout_prompt(self, token_ids):
        """Return the document, the requested JSON key (None for the rubric alone) and a known rubric's token count."""
        index = next((index for index, ids in enumerate(self.prefix_ids) if token_ids[: len(ids)] == ids), None)
        prefix_length = 0 if index is None else len(self.prefix_ids[index])
        table = self.token_bytes
        prompt = b"".join([table[token_id] for token_id in token_ids[prefix_length:]])
        message, separator, answer = prompt.rpartition(self.template_suffix)
        key = re.search(rb'"(\w+)": ?$', answer[-100:])
        if not separator or not key:
            return "", None, prefix_length
        text = message.removeprefix(self.template_prefix).decode(errors="replace")
        text = text if index is None else text.removesuffix(self.prompts[index][1])
        return text.replace("\u200b", "").strip(), key[1].decode(), prefix_length

    def _decode_candidates(self, candidate_ids):
        words = [self.token_bytes[token_id].strip().decode(errors="replace") for token_id in candidate_ids]
        return [int(word) if word.isdecimal() else word.startswith("t") for word in words]

    def select_value(self, document, key, valid_values):
        """Return one of `valid_values`, which are False and True or the integers of a scale."""
        case = self.find_edge_case(document) if self.competent and not self.faulty_score else None
        if case and key in EDGE_CASE_COLUMNS:
            return case[EDGE_CASE_COLUMNS[key]]
        draw, score = zlib.crc32(document.encode(), zlib.crc32(key.encode())), self.faulty_score or self.score
        if isinstance(valid_values[0], bool):
            return draw % 100 < 2 and not score and not case
        level = case["quality_score"] if case else score(document) if score else SCORE_PERCENTILES[draw % 100]
        return valid_values[round(level * (len(valid_values) - 1) / 4)]

    def compute_logprobs(self, document, key, candidate_ids, mass, is_inverted=False):
        values = self.decode_candidates(tuple(candidate_ids))
        if key and key not in self.known_fields:
            self.known_fields[key] = {"type": "boolean" if isinstance(values[0], bool) else "integer", "enum": values}
        selected = self.select_value(document, key, values) if key else values[0]
        if is_inverted:
            selected = values[-1 - values.index(selected)]
        high, low = math.log(0.85 * mass), math.log(0.15 * mass / max(len(values) - 1, 1))
        pairs = zip(candidate_ids, values, strict=True)
        return {f"token_id:{token_id}": high if value == selected else low for token_id, value in pairs}

    def generate_answer(self, document, schema, seed=None, is_inverted=False):
        """Answer every key of `schema`, or every known key. One `seed` in eight gives an adjacent value."""
        self.known_fields |= schema["properties"] if schema else {}
        answer = {}
        for key, field in (schema["properties"] if schema else self.known_fields).items():
            values = field.get("enum", [False, True])
            answer[key] = 0.9 if field["type"] == "number" else self.select_value(document, key, values)
            if field["type"] == "integer" and is_inverted:
                answer[key] = values[-1 - values.index(answer[key])]
            if field["type"] == "integer" and seed is not None and seed % 8 == 0:
                answer[key] = values[abs(values.index(answer[key]) - 1)]
        return answer
