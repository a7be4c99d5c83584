import shutil

import pytest

from tests.explorer.client import build_sample_project


@pytest.fixture(scope="session")
def explorer_project(tmp_path_factory, tokenizer_directory, ngram_file):
    return build_sample_project(tmp_path_factory.mktemp("explorer") / "project", tokenizer_directory, ngram_file)


@pytest.fixture
def project_copy(explorer_project, tmp_path):
    return shutil.copytree(explorer_project, tmp_path / "project")
