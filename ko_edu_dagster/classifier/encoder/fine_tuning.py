"""Fine-tune the encoder together with its head, starting from a linear head that was fitted to the frozen encoder."""

import copy
import math
import time
from pathlib import Path

import numpy as np
import torch

from ko_edu_dagster.classifier.encoder.checkpoint import read_texts
from ko_edu_dagster.classifier.encoder.device import Device
from ko_edu_dagster.classifier.encoder.head import Head, RidgeFit
from ko_edu_dagster.classifier.encoder.network import Network
from ko_edu_dagster.classifier.encoder.windows import MAX_WINDOW_COUNT, MAX_WINDOW_TOKENS, TokenWindows
from ko_edu_dagster.classifier.training_set import TrainingSet
from ko_edu_dagster.utils.atomic_write import write_atomically
from ko_edu_dagster.utils.progress import Progress, log

CHECKPOINT_INTERVAL_SECONDS = 120.0

_MAX_EPOCH_COUNT = 3
_MAX_EXAMPLE_COUNT = 150_000
"""Limits the epochs after the first."""
_LEARNING_RATE, _WARMUP_SHARE = 3e-5, 0.1
_PADDING_MULTIPLE = 256
"""A step has few texts, which finer buckets would split into batches too small for a GPU."""


def plan_steps(rows: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each optimiser step: the same on every call, so that a resumed run continues the plan."""
    random, step_size = np.random.default_rng(0), 16 if len(rows) < 20_000 else 32
    epoch_count = min(max(_MAX_EXAMPLE_COUNT // len(rows), 1), _MAX_EPOCH_COUNT)
    order = np.concatenate([random.permutation(rows) for _ in range(epoch_count)])
    return np.array_split(order, math.ceil(len(order) / step_size))


class FineTuner:
    """Trains a copy of `frozen`, without dropout and with its token embeddings fixed.

    Args:
        frozen: The pretrained encoder, which is not changed.
        initial: A linear head for `frozen`.
        device: Where to train.
    """

    def __init__(self, frozen: Network, initial: RidgeFit, device: Device) -> None:
        self._network, self._device = Network(copy.deepcopy(frozen.model), frozen.tokenizer), device
        self._network.move_to_device(device)
        self._network.cast_weights(torch.float32)
        self._network.model.get_input_embeddings().requires_grad_(False)

        def to_tensor(values: np.ndarray | float) -> torch.Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device.torch_name)

        self._means, self._deviations = to_tensor(initial.means), to_tensor(initial.deviations)
        self._weights = to_tensor(initial.head.weights * initial.deviations).requires_grad_()
        self._bias = to_tensor(initial.head.predict(initial.means[None]).item()).requires_grad_()
        trainable = (parameter for parameter in self._network.model.parameters() if parameter.requires_grad)
        self._parameters = [self._weights, self._bias, *trainable]
        self._optimizer = torch.optim.AdamW(self._parameters, fused=True)

    def train(self, training_set: TrainingSet, rows: np.ndarray, checkpoint_path: Path) -> tuple[Network, Head]:
        """Fit the texts at the indices `rows`, resuming from `checkpoint_path` if it exists."""
        steps = plan_steps(rows)
        first_step = self._load_checkpoint(checkpoint_path) if checkpoint_path.exists() else 0
        progress, saved_time = Progress("Fine-tuning", len(steps) - first_step, "steps"), time.monotonic()
        chunks = (read_texts(training_set, step_rows) for step_rows in steps[first_step:])
        for step, windows in enumerate(self._network.tokenize_ahead(chunks), first_step):
            position = (step + 0.5) / len(steps)
            schedule = min(position / _WARMUP_SHARE, (1 - position) / (1 - _WARMUP_SHARE))
            self._optimizer.param_groups[0]["lr"] = _LEARNING_RATE * schedule
            self._network.retry_on_out_of_memory(self._compute_gradients, windows, training_set.labels[steps[step]])
            torch.nn.utils.clip_grad_norm_(self._parameters, 1.0)
            self._optimizer.step()
            if time.monotonic() - saved_time >= CHECKPOINT_INTERVAL_SECONDS:
                self._save_checkpoint(checkpoint_path, step + 1)
                saved_time = time.monotonic()
            progress.advance()
        self._optimizer.zero_grad()
        # Validation must measure the weights as they are stored.
        self._network.cast_weights(torch.bfloat16)
        weights = (self._weights / self._deviations).detach().double()
        head = Head(weights.cpu().numpy(), (self._bias - self._means.double() @ weights).item())
        return Network(self._network.model, self._network.tokenizer), head

    def _compute_gradients(self, windows: TokenWindows, labels: np.ndarray) -> None:
        """Accumulate the step's gradients over groups of texts that fit in `batch_tokens`."""
        self._optimizer.zero_grad()
        group_size = max(self._network.batch_tokens // (MAX_WINDOW_COUNT * MAX_WINDOW_TOKENS), 1)
        for start in range(0, len(labels), group_size):
            group = windows.select_texts(start, start + group_size)
            with torch.autocast(self._weights.device.type, torch.bfloat16, self._device.supports_bfloat16):
                features = self._network.compute_features(group, _PADDING_MULTIPLE)
            predictions = (features - self._means) / self._deviations @ self._weights + self._bias
            targets = torch.tensor(labels[start : start + group_size], device=predictions.device)
            ((predictions - targets).square().sum() / len(labels)).backward()

    def _save_checkpoint(self, path: Path, step: int) -> None:
        with write_atomically(path) as temporary:
            state = {"step": step, "parameters": self._parameters, "optimizer": self._optimizer.state_dict()}
            torch.save(state, temporary)

    def _load_checkpoint(self, path: Path) -> int:
        state = torch.load(path, map_location="cpu", weights_only=True)
        for parameter, saved in zip(self._parameters, state["parameters"], strict=True):
            parameter.data.copy_(saved.data)
        self._optimizer.load_state_dict(state["optimizer"])
        log.info(f"Resuming fine-tuning after step {state['step']:,}.")
        return int(state["step"])
