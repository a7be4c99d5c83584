"""Train a small tokenizer for tests, and map any tokenizer's ids to bytes."""

import json
import re
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import SHIPPED_RUBRICS, JudgeSettings

TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|turn>{{ message.role }}\n{{ message.content | trim }}<turn|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|turn>model\n{% endif %}"
)


def write_tiny_tokenizer(directory: Path) -> Path:
    """Write a byte-level BPE tokenizer with a chat template into `directory`, for `tokenizer = DIRECTORY`."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=2500,
        special_tokens=["<bos>", "<|turn>", "<turn|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    prompts = [load_rubric(JudgeSettings(rubric=name)).prompt for name in SHIPPED_RUBRICS]
    tokenizer.train_from_iterator([*prompts, *['{"a": true, "b": false} 0 1 2 3 4 5 6 7 8 9'] * 20], trainer)
    tokenizer.add_tokens([AddedToken("<tool_call>", special=False, normalized=False)])
    directory.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(directory / "tokenizer.json"))
    (directory / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<bos>", "chat_template": TEMPLATE}))
    return directory


def get_token_bytes(tokenizer: Tokenizer) -> list[bytes]:
    """Return the bytes of each token id. Joining them is several times faster than `Tokenizer.decode`."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    from_byte_level = {256 + index: byte for index, byte in enumerate(hidden)}
    byte_level = "ByteLevel" in repr(tokenizer.decoder)
    added_tokens = tokenizer.get_added_tokens_decoder()
    vocabulary = tokenizer.get_vocab()
    table = [b""] * (max(vocabulary.values()) + 1)
    for token, token_id in vocabulary.items():
        if byte_level and token_id not in added_tokens:
            table[token_id] = token.translate(from_byte_level).encode("latin-1")
        elif token.startswith("<0x") and re.fullmatch(r"<0x\w\w>", token):
            table[token_id] = bytes.fromhex(token[3:5])
        else:
            table[token_id] = token.replace("▁", " ").encode()
    return table
