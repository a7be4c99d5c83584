"""Real vLLM on the CPU, for tests and benchmarks: its settings, its counters, and two models for it."""

import json
import os
import shutil
import time
from pathlib import Path
from urllib.parse import urlsplit

from huggingface_hub import snapshot_download

from ko_edu_dagster.judge.engine.probes import fetch_metrics

GRANITE = "ibm-granite/granite-4.0-350m"


def get_cpu_engine_settings(*args):
    """Return the `[judge.engine]` table. One batch can take minutes on a loaded machine, hence `stall_seconds`."""
    executable = os.environ.get("KO_EDU_VLLM") or Path(__file__).parents[2] / ".venv-vllm/bin/vllm"
    return {
        "executable": os.path.abspath(shutil.which(executable) or executable),  # noqa: PTH100
        "device": "cpu",
        "args": list(args),
        "stall_seconds": 900,
    }


def read_counters(endpoint):
    # The engine's last step is counted just after its response is sent.
    time.sleep(0.5)
    return fetch_metrics(urlsplit(endpoint.url).port, timeout=60)


def write_dummy_gemma(directory):
    """Write a tiny Gemma 4 without weights, to be served with `--load-format dummy`.

    It has the real one's five sliding layers to each full one, and like the production model no vision tower.
    """
    directory.mkdir(parents=True, exist_ok=True)
    tokenizer = Path(snapshot_download(GRANITE, allow_patterns=["tokenizer*", "chat_template*", "special_tokens*"]))
    for pattern in ("tokenizer*", "chat_template*", "special_tokens*"):
        for file in tokenizer.glob(pattern):
            shutil.copyfile(file, directory / file.name)
    text = {
        "model_type": "gemma4_text",
        "vocab_size": 100352,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 6,
        "layer_types": ["sliding_attention"] * 5 + ["full_attention"],
        "sliding_window": 1024,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 64,
        "global_head_dim": 64,
        "hidden_size_per_layer_input": 0,
        "max_position_embeddings": 32768,
        "bos_token_id": 100257,
        "eos_token_id": 100257,
        "pad_token_id": 100256,
    }
    config = {
        "architectures": ["Gemma4ForConditionalGeneration"],
        "model_type": "gemma4",
        "text_config": text,
        "vision_config": None,
        "audio_config": None,
    }
    (directory / "config.json").write_text(json.dumps(config))
    return directory
