import bz2
import json

import pytest

from ko_edu_dagster.errors import KoEduError
from tests.fakes.commoncrawl import make_wet_record
from tests.sources.file_formats import (
    EXPECTED,
    ROWS,
    encode_csv,
    encode_json_lines,
    encode_tar,
    encode_xlsx,
    encode_zip,
    read_ids_and_texts,
    read_tables,
    read_texts,
    write_file,
)

SENTENCES = [f"{number}번째 영화는 지루했지만, 음악은 좋았다." for number in range(6)]
HEADERLESS_TSV = "".join(f"{text}\t{number % 2}\n" for number, text in enumerate(SENTENCES))
REVIEWS_TSV = "id\tdocument\tlabel\n" + "".join(f"{number}\t{text}\t1\n" for number, text in enumerate(SENTENCES))
ARTICLES = [
    {
        "id": str(number),
        "url": f"https://example.com/?a=1&b={number}",
        "title": f'"항목" {number}',
        "text": f"{text}\n끝.",
    }
    for number, text in enumerate(SENTENCES)
]
WIKI_DOCS = "".join(
    '<doc id="{id}" url="{url}" title="{title}">\n{title}\n\n{text}\n\n</doc>\n'.format(**x) for x in ARTICLES
)


@pytest.mark.parametrize("text", [(), ("body",)])
@pytest.mark.parametrize("content", [REVIEWS_TSV, REVIEWS_TSV.replace("\t", ",")], ids=["tabs", "commas"])
@pytest.mark.parametrize("file_count", [1, 2])
def test_a_table_in_a_txt_file_lists_its_columns(tmp_path, text, content, file_count):
    for number in range(file_count):
        write_file(tmp_path / f"ratings_{number}.txt", content.replace(", ", " "))
    with pytest.raises(KoEduError, match=r"Its columns are: 'id', 'document', 'label'.*longest first: document"):
        read_tables(tmp_path, text=text)
    assert len(read_texts(tmp_path, text=("document",))) == 6 * file_count


@pytest.mark.parametrize(
    "content", [encode_json_lines(ROWS), encode_csv(ROWS), json.dumps(ROWS, indent=1)], ids=["jsonl", "csv", "array"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp949", "utf-16"])
def test_records_in_a_txt_file_are_read(tmp_path, content, encoding):
    assert read_ids_and_texts(write_file(tmp_path / "a.txt", content.encode(encoding))) == EXPECTED


@pytest.mark.parametrize("name", ["a.txt", "a.tsv", "a.xlsx"])
def test_a_column_of_a_table_without_a_header_is_named_by_index(tmp_path, name):
    content = encode_xlsx(sheet=[[text, 1] for text in SENTENCES]) if name == "a.xlsx" else HEADERLESS_TSV
    path = write_file(tmp_path / name, content)
    with pytest.raises(KoEduError, match="--text column_1.*--format" if name == "a.txt" else "--text column_1"):
        read_tables(path)
    assert read_texts(path, text=("column_1",)) == SENTENCES


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "corpus", "a.dat.bz2"])
def test_format_lines_gives_a_document_per_line(tmp_path, name):
    content = "\r\n\r\n".join(SENTENCES).encode("cp949")
    path = write_file(tmp_path / name, bz2.compress(content) if name.endswith("bz2") else content)
    documents, _, _ = read_tables(path, format="lines")
    assert [(row["text"], row["row"]) for row in documents] == list(zip(SENTENCES, range(1, 12, 2), strict=True))


def test_a_single_txt_file_is_never_one_document_silently(tmp_path, caplog):
    assert len(read_texts(write_file(tmp_path / "paragraphs.txt", "\n\n".join(SENTENCES)))) == 1
    assert "one document of 6 lines. Set --format" in caplog.text
    for separator, lines in [("\n", SENTENCES[:2]), ("\r\n", SENTENCES), ("\n\n", SENTENCES * 20)]:
        path = write_file(tmp_path / "corpus.txt", separator.join(lines) + "\n\n")
        with pytest.raises(KoEduError, match=rf"has {len(lines)} lines.*--format"):
            read_tables(path)
        assert read_texts(path, format="text") == [path.read_text().strip()]


@pytest.mark.parametrize(("name", "encode"), [("a.zip", encode_zip), ("a.tar", encode_tar)])
def test_the_only_txt_file_of_an_archive_is_not_one_document_silently(tmp_path, name, encode):
    members = {"manual.pdf": "x", "corpus.txt": "\n".join(SENTENCES)}
    with pytest.raises(KoEduError, match=r"corpus.txt has 6 lines.*--format"):
        read_tables(path := write_file(tmp_path / name, encode(members)))
    assert read_texts(path, format="lines") == SENTENCES
    assert len(read_texts(write_file(path, encode(members | {"other.txt": "가"})))) == 2


def test_the_only_txt_file_among_other_formats_is_not_one_document_silently(tmp_path):
    write_file(tmp_path / "a.jsonl", encode_json_lines(ROWS))
    write_file(tmp_path / "b.txt", "\n".join(SENTENCES))
    assert len(read_texts(tmp_path)) == 4
    write_file(tmp_path / "b.txt", "\n".join(SENTENCES * 20))
    with pytest.raises(KoEduError, match=r"b.txt has 120 lines.*--format"):
        read_tables(tmp_path)


def test_a_part_of_a_split_archive_names_the_remedy(tmp_path):
    with pytest.raises(KoEduError, match="Concatenate the parts"):
        read_tables(write_file(tmp_path / "TL1.zip.part0", "PK"))


def test_a_directory_of_txt_documents_has_a_document_per_file(tmp_path, caplog):
    texts = [
        "\n".join(SENTENCES * 20),
        "\t첫 문단\n\t둘째 문단\n\t셋째 문단",
        "이름\t값\n가\t1\n나\t2",
        '{"a": 1} 꼴로 쓴다.',
        "사과,배\n귤,감\n밤,잣",
    ]
    for number, text in enumerate(texts):
        write_file(tmp_path / f"{number}.txt", text)
    assert (read_texts(tmp_path), caplog.messages) == (texts, [])


def test_in_a_directory_format_applies_where_the_extension_does_not_decide(tmp_path):
    for name, content in {"a.txt": "가\n나", "b": "다", "c.jsonl": '{"text": "라"}', "d.png": "x"}.items():
        write_file(tmp_path / name, content)
    assert read_texts(tmp_path, format="lines") == ["가", "나", "다", "라"]
    with pytest.raises(KoEduError, match=r"Unknown format 'line'. The formats are: parquet, .*lines"):
        read_tables(tmp_path, format="line")


@pytest.mark.parametrize("name", ["AA/wiki_00", "AA/wiki_00.bz2", "wiki.txt"])
@pytest.mark.parametrize("content", [WIKI_DOCS, encode_json_lines(ARTICLES)], ids=["doc", "json"])
def test_both_forms_of_wikiextractor_give_the_same_articles(tmp_path, name, content):
    write_file(tmp_path / name, bz2.compress(content.encode()) if name.endswith("bz2") else content)
    assert read_tables(tmp_path, keep="all")[2] == ARTICLES


@pytest.mark.parametrize("template", ['<doc id="1" title="영화">\n영화\n\n%s\n</doc>\n', '{"id": "1", "text": "%s"}\n'])
def test_the_entities_that_wikiextractor_writes_are_unescaped(tmp_path, template):
    path = write_file(tmp_path / "wiki_00", template % "&lt;기생충&gt;의 R&amp;D, &amp;lt; 그리고 ?a=1&copy=2")
    assert read_texts(path) == ["<기생충>의 R&D, &lt; 그리고 ?a=1&copy=2"]


def test_a_truncated_wikiextractor_file_is_an_error(tmp_path):
    with pytest.raises(KoEduError, match="has no </doc>"):
        read_tables(write_file(tmp_path / "wiki_00", WIKI_DOCS[:-10]))


def test_http_responses_in_a_wet_file_are_an_error(tmp_path):
    with pytest.raises(KoEduError, match=r"holds HTTP responses \(WARC\), not WET text"):
        read_tables(
            write_file(tmp_path / "a.wet", make_wet_record("HTTP/1.1 200 OK\r\n\r\n<p>가</p>", kind="response"))
        )
