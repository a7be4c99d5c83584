import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.sources.commoncrawl import wet
from ko_edu_dagster.sources.commoncrawl.boilerplate import extract_prose
from tests.fakes.commoncrawl import ENGLISH, FOOTER, MENU, make_wet_file, make_wet_record
from tests.fakes.generated_text import generate_document


def read_pages(content):
    return list(wet.read_pages(io.BytesIO(content)))


@pytest.mark.parametrize("encode", [make_wet_file, b"".join, lambda records: gzip.compress(b"".join(records))])
def test_korean_pages_are_kept_with_their_position_in_the_file(encode):
    labels = ["kor", "kor,eng", None, "eng,kor", "jpn"]
    records = [make_wet_record(ENGLISH, languages=label) for label in ("eng", None, "eng,kor")]
    records += [
        make_wet_record(generate_document(n), f"https://example.com/{n}", label) for n, label in enumerate(labels)
    ]
    pages = read_pages(encode(records))
    assert [(page.row, page.url, page.text) for page in pages] == [
        (4 + n, f"https://example.com/{n}", generate_document(n)) for n in range(4)
    ]
    assert all(page.id.startswith("urn:uuid:") for page in pages)


@pytest.mark.parametrize("encode", [gzip.compress, bytes])
def test_a_file_cut_inside_any_record_is_an_error_and_yields_no_partial_page(encode):
    first, second = (encode(make_wet_record(generate_document(n, 2))) for n in range(2))
    for length in set(range(len(first + second) - 4)) - set(range(len(first) - 4, len(first) + 1)):
        seen = []
        with pytest.raises(wet.CorruptWetError):
            seen.extend(page.text for page in wet.read_pages(io.BytesIO((first + second)[:length])))
        assert set(seen) <= {generate_document(0, 2), generate_document(1, 2)}


@pytest.mark.parametrize(
    "content",
    [b"<html>busy</html>", gzip.compress(b"<Error/>"), gzip.compress(b""), b"\n"],
    # An id derived from gzip bytes would contain a timestamp, and xdist workers must collect identical ids.
    ids=["html", "gzip-xml", "gzip-empty", "newline"],
)
def test_an_error_page_is_not_data(content):
    with pytest.raises(wet.CorruptWetError, match="not a WET file"):
        read_pages(content)


def test_the_streams_own_failure_is_not_reported_as_damage():
    class FailingStream(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise PermissionError
            return super().read(size)

    with pytest.raises(PermissionError):
        list(wet.read_pages(FailingStream(make_wet_file([]))))


def test_pages_without_prose_or_beyond_the_limit_are_rejected_with_a_reason(monkeypatch):
    monkeypatch.setattr(wet, "MAX_PAGE_BYTES", 1 << 20)
    pages = read_pages(
        b"".join(
            [
                make_wet_record(f"{MENU}\n{FOOTER}"),
                make_wet_record("가" * 400_000),
                make_wet_record(generate_document(0)),
            ]
        )
    )
    assert [page.rejection_reason for page in pages] == ["only menus and footers", "larger than 1 MB", None]


@given(st.integers(), st.integers(1, 20))
def test_menus_and_footers_go_and_all_the_prose_stays(seed, sentences):
    assert extract_prose(f"{MENU}\n{generate_document(seed, sentences)}\n{FOOTER}") == generate_document(
        seed, sentences
    )


@pytest.mark.parametrize(
    "body",
    [
        "된장국을 맛있게 끓이는 법\n먼저 재료를 준비합니다.\n재료\n두부 반 모\n된장 2큰술\n"
        "물을 붓고 끓여요\n1. 불 끄기\n2. 파 넣기",
        "저작권법은 무단 복제를 금지하고 있으며 위반하면 처벌된다.\n로그인 과정에서 서버는 쿠키를 발급한다.",
        "이용약관은 사업자가 미리 정한 계약 내용이다.\n개인정보처리방침은 누구나 볼 수 있게 공개해야 한다.",
        "산에는 꽃이 피고\n들에는 바람이 불고\n우리는 그 길을 따라\n오래도록 함께 걸었네\n해가 저물 때까지",
        "정부는 내년 예산안을 국회에 제출했으며 심사는 다음 달에 시작된다고 밝혔다. ⓒ 보기신문, 무단 전재 금지",
        "사과의 크기는 배 > 사과 > 귤 순서로 작아진다.",
    ],
)
def test_headings_lists_verse_and_sentences_about_menus_stay(body):
    assert extract_prose(f"{MENU}\n{body}\n{FOOTER}") == body


def test_a_sidebar_between_paragraphs_goes():
    sidebar = "공유하기\n정치\n경제\n사회\n문화\n세계\n과학\n연예\n스포츠\n날씨"
    assert (
        extract_prose(f"{generate_document(1)}\n{sidebar}\n{generate_document(2)}")
        == f"{generate_document(1)}\n{generate_document(2)}"
    )
