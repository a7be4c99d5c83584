import pytest
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.formats import csv as reader
from tests.sources.file_formats import EXPECTED, ROWS, encode_csv, read_ids_and_texts, read_tables, write_file


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp949", "utf-16"])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("above", ["", "sep={0}\n", "Text{0}\n2024년 자료, 정리본; 끝\n{0}\n\n"])
def test_a_file_as_excel_saves_it_reads_like_a_clean_one(tmp_path, encoding, separator, above):
    text = above.format(separator) + encode_csv(ROWS, separator) + f"{separator}\n\n"
    assert read_ids_and_texts(write_file(tmp_path / "a.csv", text.replace("\n", "\r\n").encode(encoding))) == EXPECTED


@given(st.lists(st.text('가a ,;\t"\n|', min_size=1).filter(str.strip), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_quoted_text_comes_back(tmp_path_factory, texts, separator):
    rows = [{"id": number, "text": text} for number, text in enumerate(texts)]
    path = write_file(tmp_path_factory.mktemp("csv") / "a.csv", encode_csv(rows, separator))
    assert [text for _, text in read_ids_and_texts(path)] == texts


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "text\n하나, 둘; 셋\n넷\n", [(None, "하나, 둘; 셋"), (None, "넷")]),
        ("a.csv", 'id, text\n1, "가, 나"\n', [("1", "가, 나")]),
        ("a.csv", "id,text\n7.0,가\n,나\n", [("7", "가"), (None, "나")]),
        ("a.csv", "id,text\n007,NA\n1.0,null\n", [("007", "NA"), ("1.0", "null")]),
        ("a.csv", "id,text,,\n1,가,,\nid,text,,\n2,나\n", [("1", "가"), ("2", "나")]),
        (
            "a.tsv",
            'id\ttext\n1\t"명작"이다\n2\t"열린 인용\n3\t끝\n',
            [("1", '"명작"이다'), ("2", '"열린 인용'), ("3", "끝")],
        ),
    ],
)
def test_files_as_people_type_them(tmp_path, name, content, expected):
    assert read_ids_and_texts(write_file(tmp_path / name, content)) == expected


def test_rejected_rows_carry_their_line_in_the_file(tmp_path):
    content = 'title\nid,text\n1,"가\n나"\n2,하나, 둘\n\n3,다\n5,라\n'.encode() + b"4,\xff\n"
    documents, rejected, _ = read_tables(write_file(tmp_path / "a.csv", content))
    assert [row["row"] for row in documents] == [3, 7, 8]
    assert [(row["row"], row["reason"]) for row in rejected] == [
        (5, "3 cells under 2 column names; quote the text"),
        (9, "not valid text in the file's encoding"),
    ]


def test_an_open_quote_does_not_swallow_the_rows_after_it(tmp_path):
    with pytest.raises(KoEduError, match=r"quoted cell at line 2 .* does not end properly"):
        read_tables(write_file(tmp_path / "a.csv", 'id,text\n1,"가\n2,나\n'))


def test_a_line_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_DOCUMENT_BYTES", 100)
    with pytest.raises(KoEduError, match=r"Line 2 .* over the limit"):
        read_tables(write_file(tmp_path / "a.csv", "text\n" + "a" * 200))


@pytest.mark.parametrize("encoding", ["utf-16", "cp949", "utf-8-sig"])
@pytest.mark.parametrize("take", [None, 5])
def test_a_table_that_excel_saves_as_txt_is_read_among_documents(tmp_path, encoding, take):
    write_file(tmp_path / "1.txt", "제목\t부제\ntext\t본문")
    write_file(tmp_path / "2.txt", encode_csv(ROWS, "\t").replace("\n", "\r\n").encode(encoding))
    write_file(tmp_path / "3.txt", "text\n본문")
    assert read_ids_and_texts(tmp_path, take=take) == [
        (None, "제목\t부제\ntext\t본문"),
        *EXPECTED,
        (None, "text\n본문"),
    ]
    assert len(read_ids_and_texts(tmp_path / "2.txt", take=2)) == 2


def test_a_cell_that_says_text_does_not_make_its_row_the_header(tmp_path):
    path = write_file(tmp_path / "a.csv", "id,type,내용\n1,image,가\n2,text,나\n3,video,다\n")
    with pytest.raises(KoEduError, match="Its columns are: 'id', 'type', '내용'"):
        read_tables(path)


def test_the_second_row_of_a_double_header_can_name_the_columns(tmp_path):
    assert read_ids_and_texts(write_file(tmp_path / "a.csv", "번호,본문\n" + encode_csv(ROWS))) == EXPECTED
