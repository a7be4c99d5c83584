"""Write an n-gram model of format 1, with arbitrary weights."""

import json

import numpy as np
import xxhash
from safetensors.numpy import save_file


def write_format_1_model(path, scale=(0, 4)):
    def make_array(dtype, *shape, amplitude=1.0):
        return (amplitude * (np.arange(np.prod(shape)) ** 2 % 1009 / 504 - 1)).astype(dtype).reshape(shape)

    arrays = {
        "weights": make_array(np.int8, 1 << 18, 5, amplitude=127),
        "units": np.full(5, 0.002),
        "bias": np.full(5, 0.4),
        "mean": np.zeros(33),
        "deviation": np.full(33, 2.0),
        "reach": np.ones((2, 33)),
        "centres": make_array(np.float32, 2, 384, 33),
        "heights": make_array(np.float32, 2, 384),
        "leniency": np.array([9.0]),
        "calibration": np.array([[-2.0, 6.0], [scale[0], scale[1] + 0.999]]),
    }
    settings = {"format": 1, "window": 100, "scale": scale, "label_counts": [[0, 10], [4, 10]]}
    checksum = xxhash.xxh3_128(json.dumps(settings).encode() + b"".join(map(np.ndarray.tobytes, arrays.values())))
    save_file(arrays, path, {"ko-edu": json.dumps({**settings, "digest": checksum.hexdigest()})})
    return path
