from datetime import date

import pytest
import xlsxwriter

from ko_edu_dagster.errors import KoEduError
from tests.sources.file_formats import (
    EXPECTED,
    ROWS,
    encode_xlsx,
    make_cell_rows,
    read_ids_and_texts,
    read_tables,
    write_file,
)


def test_titles_margins_and_sheets_without_text_are_passed_over(tmp_path):
    lines = [["2024년 자료"], [], *([None, *line] for line in make_cell_rows(ROWS[:2]))]
    path = write_file(tmp_path / "a.xlsx", encode_xlsx(표지=[["안내"]], 자료=lines, 추가=make_cell_rows(ROWS[2:])))
    assert read_ids_and_texts(path) == EXPECTED
    documents, _, kept = read_tables(path, keep="all")
    assert [(row["file"], row["row"]) for row in documents] == [(str(path), 4), (str(path), 5), (f"{path}#추가", 2)]
    assert list(kept[0]) == ["id", "text"]


@pytest.mark.parametrize("options", [{}, {"constant_memory": True}, {"date_1904": True}])
def test_cells_read_as_excel_shows_them(tmp_path, options):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", options) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "text", "day", "score", "flag", "error"])
        sheet.write_row(1, 0, [2.024031500012e16, "첫 줄\r\n둘째 _x000D_ 줄"])
        sheet.write_datetime(1, 2, date(2024, 3, 15), book.add_format({"num_format": 'yyyy"년" m"월" d"일"'}))
        sheet.write_number(1, 3, 2.5, book.add_format({"num_format": '[Red]0.0" days"'}))
        sheet.write_boolean(1, 4, True)
        sheet.write_formula(1, 5, "=1/0", None, "#DIV/0!")
        sheet.write_rich_string(2, 1, "굵은 ", book.add_format({"bold": True}), "글씨")
        sheet.write_formula(3, 1, '="수식"', None, "수식")
        sheet.write(1_048_575, 16_383, "멀리 떨어진 칸")
        hidden = book.add_worksheet()
        hidden.write_column(0, 0, ["text", "숨긴 글"])
        hidden.hide()
    _, rejected, kept = read_tables(tmp_path / "a.xlsx", keep="all")
    assert list(kept[0].values()) == ["20240315000120000", "첫 줄\n둘째 _x000D_ 줄", "2024-03-15", "2.5", "true", None]
    assert [row["text"] for row in kept[1:]] == ["굵은 글씨", "수식"]
    assert [row["row"] for row in rejected] == [1_048_576]


def test_a_locked_workbook_says_so(tmp_path):
    with pytest.raises(KoEduError, match="has a password"):
        read_tables(write_file(tmp_path / "a.xlsx", b"\xd0\xcf\x11\xe0" + bytes(600)))
