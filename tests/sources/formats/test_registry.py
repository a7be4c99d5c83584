import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import ko_edu_dagster
from ko_edu_dagster.sources.formats import registry as input_registry
from ko_edu_dagster.sources.formats.registry import InputFormat, register_input_format
from ko_edu_dagster.sources.streams import open_text, read_head
from ko_edu_dagster.sources.types import Record
from ko_edu_dagster.writers import registry as output_registry
from ko_edu_dagster.writers.registry import OutputFormat, register_output_format
from tests.sources.file_formats import encode_zip, read_texts, write_file


def read_rows(file, columns):
    with open_text(file, read_head(file)) as stream:
        for number, block in enumerate(stream.read().split("\n%\n"), 1):
            yield Record(file.name, number, {"id": f"fortune-{number}", "text": block})


@contextmanager
def open_id_writer(path, empty_schema):
    with path.open("w") as file:
        yield lambda table: file.writelines(f"{value}\n" for value in table["id"].to_pylist())


@pytest.fixture
def registered_formats(monkeypatch):
    monkeypatch.setitem(sys.modules, "fortune_format", SimpleNamespace(read_rows=read_rows))
    register_input_format(InputFormat("fortune", (".fortune",), "fortune_format"))
    register_output_format(OutputFormat("ids", (".ids",), open_id_writer))
    yield
    del input_registry.INPUT_FORMATS["fortune"], input_registry._FORMATS_BY_EXTENSION[".fortune"]
    del output_registry.OUTPUT_FORMATS["ids"]


def test_a_format_needs_one_module_and_one_registration(tmp_path, registered_formats):
    by_extension, by_name = (write_file(tmp_path / name, "가\n%\n나") for name in ("a.fortune", "a.dat"))
    archive = write_file(tmp_path / "a.zip", encode_zip({"a.fortune": "가\n%\n나"}))
    assert read_texts(by_extension) == read_texts(by_name, format="fortune") == read_texts(archive) == ["가", "나"]
    ko_edu_dagster.score(by_extension, tmp_path / "scores.ids")
    assert (tmp_path / "scores.ids").read_text() == "fortune-1\nfortune-2\n"
