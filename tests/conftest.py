import os

import pytest
from hypothesis import settings

pytest_plugins = ["tests.classifier.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def isolated_host(tmp_path_factory):
    """No test sees the developer's project, Dagster instance or engine."""
    for name in ("KO_EDU_PROJECT", "DAGSTER_HOME"):
        os.environ.pop(name, None)
    os.environ["KO_EDU_ENGINE_DIR"] = str(tmp_path_factory.mktemp("engine"))


@pytest.fixture(scope="session")
def tokenizer_directory(tmp_path_factory):
    from tests.fakes.judge_tokenizer import write_tiny_tokenizer

    return write_tiny_tokenizer(tmp_path_factory.mktemp("stand-in") / "tokenizer")


@pytest.fixture
def fake_judge(tokenizer_directory):
    """A loopback judge. Its `project_config` asks for no audit and no repeats, so every request is a shard's."""
    from tests.fakes.judge import serve_fake_judge

    with serve_fake_judge(tokenizer_directory) as server:
        server.project_config = server.config | {"retry_seconds": 0, "audit": False, "agreement_sample": 0}
        yield server
