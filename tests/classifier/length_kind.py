"""A minimal classifier kind in one module: its model is a directory, and it scores a text by its length."""

import json

import numpy as np

from ko_edu_dagster.classifier.base import RANK_COLUMN, Classifier
from ko_edu_dagster.classifier.registry import ClassifierKind


class LengthClassifier(Classifier):
    kind = "length"
    lowest, highest, threshold = 0.0, 1.0, 0.5

    def __init__(self, path, positive_label):
        self.digest = (path / "length.json").read_text()
        self.median_bytes = json.loads(self.digest)

    def compute_outputs(self, texts):
        byte_counts = np.diff(texts.offsets)
        scores = byte_counts / (byte_counts + self.median_bytes)
        return {"score": scores, RANK_COLUMN: scores}


def train_length(job, output_path):
    texts = job.training_set.read_buffer(range(len(job.training_set)))
    output_path.mkdir()
    median_bytes = float(np.median(np.diff(texts.offsets))) * job.options.get("factor", 1)
    (output_path / "length.json").write_text(json.dumps(median_bytes))


LENGTH_KIND = ClassifierKind(
    name="length",
    model_file_name="length_model",
    is_directory=True,
    pool="cpu",
    option_names=("factor",),
    train=train_length,
    is_model=lambda path: (path / "length.json").is_file(),
    load=LengthClassifier,
    get_score_range=lambda rubric_range: (0.0, 1.0),
)
