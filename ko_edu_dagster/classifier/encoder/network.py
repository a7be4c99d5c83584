"""A Hugging Face encoder that maps each text to one feature vector."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer
from torch.nn.attention import SDPBackend, sdpa_kernel

from ko_edu_dagster.classifier.encoder.device import Device, hold_device
from ko_edu_dagster.classifier.encoder.memory import is_out_of_memory, make_memory_error
from ko_edu_dagster.classifier.encoder.settings import EncoderOptions, make_base_model_error
from ko_edu_dagster.classifier.encoder.windows import (
    MAX_WINDOW_COUNT,
    MAX_WINDOW_TOKENS,
    TokenWindows,
    tokenize_windows,
)
from ko_edu_dagster.utils.parallel import map_ordered
from ko_edu_dagster.utils.progress import log

T = TypeVar("T")

_TOKENIZER_FILE_NAME = "tokenizer.json"
_GPU_BATCH_TOKENS, _CPU_BATCH_TOKENS = 1 << 16, 1 << 11
_LAYER_SHARE = 2 / 3
"""The last layers specialise in the pretraining objective, so dropping them is faster and no less accurate."""
_ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""Not cuDNN, which builds a plan for each batch shape and reports a failed allocation as an internal error."""


class Network:
    """An encoder and its tokenizer. A text's features are two hidden layers, each averaged over all its windows.

    Attributes:
        model: The transformers model. Its weights are on the GPU only while `hold_device` holds that.
        tokenizer: Truncates to the length of a window.
        batch_tokens: The maximum size of a batch, which `retry_on_out_of_memory` lowers.
        busy_seconds: The time that `extract_features` has spent in the model.
    """

    def __init__(self, model: Any, tokenizer: Tokenizer) -> None:
        self.model, self.tokenizer, self.batch_tokens = model.eval(), tokenizer, _CPU_BATCH_TOKENS
        self.tokenizer.no_padding()
        # A control token's spelling in a document is text.
        self.tokenizer.encode_special_tokens = True
        self.feature_count, self.busy_seconds = 2 * model.config.hidden_size, 0.0
        self._device: Device | None = None
        self._lock = threading.RLock()

    def save(self, directory: Path) -> None:
        """Write the config, the weights as bfloat16 safetensors, and the tokenizer to `directory`."""
        self._release_device()
        self.cast_weights(torch.bfloat16)
        with _silence_transformers():
            self.model.save_pretrained(directory)
        self.tokenizer.save(str(directory / _TOKENIZER_FILE_NAME), pretty=False)

    def cast_weights(self, dtype: torch.dtype) -> None:
        """Convert the parameters to `dtype`. Buffers, such as rotary frequencies, keep their precision."""
        for parameter in self.model.parameters():
            parameter.data = parameter.data.to(dtype)

    def move_to_device(self, device: Device) -> None:
        """Keep the weights on `device`, in its fastest type, until it is released."""
        if self._device is not device:
            try:
                device.on_release.callback(self._release_device)
                self.cast_weights(torch.bfloat16 if device.supports_bfloat16 else torch.float32)
                self.model.to(device.torch_name)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                raise make_memory_error("the encoder's weights") from None
            self._device, self.batch_tokens = device, _GPU_BATCH_TOKENS if device.is_gpu else _CPU_BATCH_TOKENS

    def _release_device(self) -> None:
        self.model.to("cpu")
        self._device = None

    def tokenize(self, texts: Sequence[str]) -> TokenWindows:
        """Return the windows of `texts`."""
        return tokenize_windows(texts, self.tokenizer, getattr(self.model.config, "pad_token_id", None) or 0)

    def tokenize_ahead(self, chunks: Iterable[Sequence[str]]) -> Iterator[TokenWindows]:
        """Yield the windows of each of `chunks`, while a thread tokenises the next ones."""
        return map_ordered(self.tokenize, chunks, ThreadPoolExecutor(1), ahead=3)

    def extract_features(self, chunks: Iterable[Sequence[str]]) -> Iterator[np.ndarray]:
        """Yield a float32 matrix for each of `chunks`, with a row per text. Several threads may call this."""
        for windows in self.tokenize_ahead(chunks):
            # Not around the loop, where an abandoned generator would keep the GPU's lock. Callers hold it throughout.
            with hold_device() as device, self._lock, torch.no_grad():
                self.move_to_device(device)
                start_time = time.perf_counter()
                features = self.retry_on_out_of_memory(self.compute_features, windows).cpu().numpy()
                self.busy_seconds += time.perf_counter() - start_time
            yield features

    def compute_features(self, windows: TokenWindows, padding_multiple: int | None = None) -> torch.Tensor:
        """Return the features of the texts of `windows`, on the model's device.

        Args:
            windows: The texts.
            padding_multiple: The width of a length bucket. By default wide on a GPU, which needs large batches.
        """
        device = self.model.device
        token_ids, lengths = (torch.from_numpy(array).to(device) for array in (windows.token_ids, windows.lengths))
        # One transfer for all batches, so that the host need not wait for the GPU between them.
        padding_multiple = padding_multiple or (128 if device.type == "cuda" else 16)
        batches = list(windows.iterate_batches(self.batch_tokens, padding_multiple))
        order = torch.from_numpy(np.concatenate([np.zeros(0, np.int64), *(rows for rows, _ in batches)])).to(device)
        sums = torch.zeros(len(lengths), self.feature_count, device=device)
        for rows, (_, length) in zip(order.split([len(rows) for rows, _ in batches]), batches, strict=True):
            mask = torch.arange(length, device=device) < lengths[rows, None]
            inputs = {"input_ids": token_ids[rows, :length].long(), "attention_mask": mask.long()}
            with sdpa_kernel(_ATTENTION_BACKENDS):
                states = self.model(**inputs, output_hidden_states=True).hidden_states
            layers = states[len(states) // 2], states[-1]
            sums[rows] = torch.cat([(layer * mask[..., None]).sum(1, dtype=torch.float32) for layer in layers], 1)
        text_lengths = np.bincount(windows.text_indices, windows.lengths, windows.text_count)
        # Not index_add or a matrix product, whose order of summation depends on the other texts.
        positions = np.arange(len(lengths)) - np.searchsorted(windows.text_indices, windows.text_indices)
        sums_by_text = torch.zeros(windows.text_count, MAX_WINDOW_COUNT, self.feature_count, device=device)
        sums_by_text[torch.from_numpy(windows.text_indices), torch.from_numpy(positions)] = sums
        return sums_by_text.sum(1) / torch.from_numpy(text_lengths.clip(1)).to(device, torch.float32)[:, None]

    def retry_on_out_of_memory(self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`, halving `batch_tokens` whenever the GPU runs out of memory.

        Raises:
            KoEduError: A batch of one window does not fit.
        """
        while True:
            try:
                return function(*arguments)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.batch_tokens <= MAX_WINDOW_TOKENS:
                    raise make_memory_error("a batch of one window") from None
            # Outside the handler, whose traceback keeps the failed batch's tensors alive.
            torch.cuda.empty_cache()
            self.batch_tokens //= 2
            log.info(f"Out of GPU memory; continuing with batches of {self.batch_tokens:,} tokens.")


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Suppress the progress bars, and the report of the pretraining head's unused weights."""
    logging = transformers.utils.logging
    verbosity, has_progress_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bars:
            logging.enable_progress_bar()


def _load_model(source: str, **arguments: Any) -> Any:
    # transformers initialises missing weights at random. A pooler is the only one that the features do not use.
    with _silence_transformers():
        model, report = transformers.AutoModel.from_pretrained(
            source, dtype=torch.bfloat16, trust_remote_code=False, output_loading_info=True, **arguments
        )
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise ValueError(f"it lacks {len(missing)} weights, such as {missing[0]}")
    for name, parameter in model.named_parameters():
        if name in report["missing_keys"]:
            parameter.data.zero_()
    return model


def load_base_network(options: EncoderOptions, revision: str | None) -> Network:
    """Load the first layers of `options.base_model` at `revision`. No code from the repository is run.

    Raises:
        KoEduError: The model cannot be downloaded, or is no text encoder.
    """
    source = str(options.local_directory or options.base_model)
    try:
        config = transformers.AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False)
        if config.is_encoder_decoder:
            raise ValueError(f"{config.model_type} is an encoder-decoder model")
        config.num_hidden_layers = max(round(config.num_hidden_layers * _LAYER_SHARE), 1)
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[: config.num_hidden_layers]
        # The saved config must not refer to code.
        vars(config).pop("auto_map", None)
        wrapper = transformers.AutoTokenizer.from_pretrained(source, revision=revision, trust_remote_code=False)
        tokenizer = Tokenizer.from_str(wrapper.backend_tokenizer.to_str())
        if tokenizer.get_vocab_size() <= len(wrapper.all_special_tokens):
            raise ValueError("it has no tokenizer")
        # RoBERTa models reserve two positions.
        position_count = getattr(config, "max_position_embeddings", MAX_WINDOW_TOKENS)
        tokenizer.enable_truncation(MAX_WINDOW_TOKENS if position_count >= MAX_WINDOW_TOKENS else position_count - 2)
        return Network(_load_model(source, config=config, revision=revision), tokenizer)
    except Exception as error:
        raise make_base_model_error(options.base_model, error) from error


def load_network(directory: Path) -> Network:
    """Load what `Network.save` wrote to `directory`, from safetensors only."""
    model = _load_model(str(directory), use_safetensors=True, local_files_only=True)
    return Network(model, Tokenizer.from_file(str(directory / _TOKENIZER_FILE_NAME)))
