from pathlib import Path

import pytest

import ko_edu_dagster
from ko_edu_dagster.judge.engine.runtime_directory import list_runtime_directories
from ko_edu_dagster.sources.reading import read_inputs
from ko_edu_dagster.utils.gpu.processes import stop_engine


@pytest.fixture(scope="module", autouse=True)
def stop_engines_afterwards():
    yield
    for directory in list_runtime_directories():
        stop_engine(directory.path)


@pytest.fixture
def force_readout(monkeypatch):
    """Disable the fallback to generate, which small models often need and random weights always do."""
    monkeypatch.setattr("ko_edu_dagster.judge.protocols.logprobs.MIN_PROBABILITY_MASS", 0)


@pytest.fixture(scope="session")
def demo_texts():
    """Return the demo's documents, shortest first."""
    pattern = Path(ko_edu_dagster.__file__).parent / "project" / "presets" / "demo" / "*.jsonl"
    texts = {text for batch in read_inputs([str(pattern)]) for text in batch.documents["text"].to_pylist()}
    return sorted(texts, key=lambda text: (len(text), text))
