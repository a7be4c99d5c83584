"""Read the JSON files of a model that determine how it is served."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ko_edu_dagster.judge.engine.settings import EngineSettings
from ko_edu_dagster.utils.progress import log


@dataclass(frozen=True)
class ModelConfig:
    name: str
    config: dict[str, Any]
    """The content of `config.json`."""
    quantization: str
    """The quantisation settings as lower-case JSON, because their schema differs between quantisation tools."""
    weight_bytes: int
    """0 if the model has no safetensors index."""

    @property
    def is_nvfp4(self) -> bool:
        return "nvfp4" in self.quantization


def _read_json_file(model: str, revision: str | None, token: str | None, file_name: str) -> dict[str, Any]:
    """Return `{}` on any failure: vLLM reads the same file and reports the cause."""
    from huggingface_hub import hf_hub_download

    # The Hub client's exceptions share no base class, and depend on its HTTP library.
    with suppress(Exception):
        path = Path(model, file_name)
        if not path.is_absolute():
            path = Path(hf_hub_download(model, file_name, revision=revision, token=token))
        return dict(json.loads(path.read_bytes()))
    return {}


def read_model_config(model: str, revision: str | None, settings: EngineSettings) -> ModelConfig:
    """Read a model's configuration without its weights.

    Args:
        model: A Hub repository, or the absolute path of a directory.
        revision: The Hub revision.
        settings: Supplies HF_TOKEN through `env`.
    """
    read_file = partial(_read_json_file, model, revision, settings.env.get("HF_TOKEN"))
    config = read_file("config.json")
    if not config:
        log.warning(f"Cannot read config.json of {model}; inferring its quantisation from its name.")
        return ModelConfig(model, {}, Path(model).name.lower(), 0)
    quantization = (
        config.get("quantization_config")
        or (config.get("text_config") or {}).get("quantization_config")
        or read_file("hf_quant_config.json")
    )
    index = read_file("model.safetensors.index.json")
    return ModelConfig(model, config, json.dumps(quantization).lower(), index.get("metadata", {}).get("total_size", 0))
