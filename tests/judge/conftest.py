import pytest

from ko_edu_dagster.judge.settings import JudgeSettings
from tests.fakes.judge import serve_fake_judge
from tests.fakes.judge_tokenizer import write_tiny_tokenizer


@pytest.fixture(scope="session")
def tokenizer_directory(tmp_path_factory):
    return write_tiny_tokenizer(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture
def fake_judge(tokenizer_directory):
    with serve_fake_judge(tokenizer_directory, record=True) as server:
        yield server


@pytest.fixture
def make_settings():
    """Return a factory of settings for a fake server, with no retry delay and, unless overridden, no audit."""
    return lambda server, **changes: JudgeSettings(**{**server.config, "retry_seconds": 0, "audit": False, **changes})


@pytest.fixture
def texts():
    return [f"문서 {index}번. 물은 섭씨 {index}도에서 어떻게 되는지 살펴본다." for index in range(120)]


@pytest.fixture
def custom_rubric(tmp_path):
    path = tmp_path / "custom.toml"
    path.write_text(
        """
        prompt = "다음 글을 보세요.\\n<EXAMPLE>\\nJSON으로 clarity, depth, rude를 답하세요."
        field = [
            { key = "clarity", type = "ordinal", lowest = 1, highest = 3 },
            { key = "depth", type = "ordinal", lowest = 0, highest = 6 },
            { key = "rude", type = "boolean" },
        ]
        score = { of = ["clarity", "depth"], combine = "mean", cap = { rude = 1 } }
        """,
        encoding="utf-8",
    )
    return path
