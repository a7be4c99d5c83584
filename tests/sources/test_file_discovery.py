from unicodedata import normalize

import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.file_discovery import list_local_files
from tests.sources.file_formats import write_file


def list_names(directory, path=""):
    return [str(file.relative_to(directory)) for file in list_local_files(str(directory / path))]


def test_a_directory_is_read_in_natural_order_without_what_is_not_data(tmp_path, caplog):
    data = ["A.CSV", "part-2.jsonl.gz", "part-10.jsonl.gz", "sub/a.md"]
    ignored = [".a.csv", "._A.CSV", "~$a.xlsx", ".git/a.txt", "__MACOSX/a.txt", "README.md", "LICENSE", "_SUCCESS"]
    ignored += ["state.json", "dataset_info.json", "dataset_dict.json", "cache-0123456789abcdef.arrow"]
    for name in data + ignored:
        write_file(tmp_path / name, "")
    list_local_files(str(tmp_path), warn=True)
    assert (list_names(tmp_path), caplog.messages) == (data, [])
    assert list_names(tmp_path, "**") == data
    assert list_names(tmp_path, "part-*") == data[1:3]
    assert list_names(tmp_path, "README.md") == ["README.md"]


def test_a_name_that_exists_is_not_a_glob(tmp_path):
    write_file(tmp_path / "[2024] 자료" / "a[1].csv", "")
    assert (
        list_names(tmp_path, "[2024] 자료") == list_names(tmp_path, "[2024] 자료/a[1].csv") == ["[2024] 자료/a[1].csv"]
    )


def test_a_link_back_to_the_directory_is_not_followed(tmp_path):
    write_file(tmp_path / "a.csv", "")
    (tmp_path / "again").symlink_to(tmp_path)
    assert list_names(tmp_path) == ["a.csv"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("old.xls", "old format. Save it as .xlsx"),
        ("a.7z", "Unpack it first"),
        ("page.html", "web page. Extract the text first"),
        ("a.bin", "does not determine its format. Set --format"),
        ("absent.csv", "does not exist"),
        ("*.csv", "has no data files"),
        ("", "has no data files.*a.7z"),
    ],
)
def test_a_path_without_data_says_why(tmp_path, path, message):
    write_file(tmp_path / "old.xls", "")
    for name in ("a.7z", "a.bin", "page.html"):
        write_file(tmp_path / name, "")
    with pytest.raises(KoEduError, match=message):
        list_names(tmp_path, path)


def test_a_web_address_is_answered_with_the_addresses_that_can_be_read():
    with pytest.raises(KoEduError, match="hf://datasets/OWNER/NAME"):
        list_local_files("http://127.0.0.1/datasets/o/n?row=1")


@pytest.mark.parametrize(
    "pattern", ["[원천]자료, 1차/*.csv", "[원천]*/*.csv", "**/[ab].csv", "[원천]자료, 1차/a.csv", "[[]원천]*"]
)
@pytest.mark.parametrize(("stored_form", "typed_form"), [("NFC", "NFC"), ("NFD", "NFC"), ("NFC", "NFD")])
def test_brackets_and_unicode_normalization_do_not_hide_a_file(tmp_path, pattern, stored_form, typed_form):
    name = normalize(stored_form, "[원천]자료, 1차/a.csv")
    write_file(tmp_path / name, "")
    write_file(tmp_path / "원자료" / "c.csv", "")
    assert list_names(tmp_path, normalize(typed_form, pattern)) == [name]
