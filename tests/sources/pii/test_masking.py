import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ko_edu_dagster.sources.pii import mask_personal_data, mask_string
from ko_edu_dagster.sources.pii.kinds import (
    ACCOUNT_NUMBER,
    CARD_NUMBER,
    CUSTOMS_NUMBER,
    DRIVERS_LICENCE_NUMBER,
    EMAIL,
    PASSPORT_NUMBER,
    PHONE,
    RESIDENT_NUMBER,
)

PHONES = [
    *("010-1234-5678", "01012345678", "010 1234 5678", "010.1234.5678", "010 - 1234 - 5678", "011-234-5678"),
    *("010–1234–5678", "０１０－１２３４－５６７８", "010\u00a01234\u00a05678", "010-12345678", "010/1234/5678"),
    *("02-123-4567", "02)123-4567", "(02) 1234-5678", "(031)123-4567", "051.123.4567", "0212345678", "02-123-4567~9"),
    *("070-1234-5678", "080-123-4567", "0505-123-4567", "1588-1234", "1577-0000", "1899-3456", "1661-1000"),
    *("+82-10-1234-5678", "+82 10 1234 5678", "+821012345678", "+82 (0)2 123 4567", "(+82) 2-123-4567"),
    *("82-2-2112-6400", "+82-010-1234-5678", "+1 (415) 555-0123", "+81 3-1234-5678", "+44 20 7946 0958"),
    *("010-\u200b1234-\u200b5678", "010\u202f1234\u202f5678", "010ー1234ー5678", "010  -  1234  -  5678"),
    *("010\\-1234\\-5678", "010_1234_5678", "010~1234~5678", "[02] 123-4567", "02-123-4567-69", "+14155550123"),
    *("010\t1234\t5678", "010%2D1234%2D5678", "010%201234%205678", "010+1234+5678", "010&#45;1234&#45;5678"),
    *("010-1234-\n5678", "010 | 1234 | 5678", "O1O-1234-5678", "공일공 일이삼사 오육칠팔", "%2B82-10-1234-5678"),
]
ADDRESSES = [
    *("hong@example.com", "gil.dong+news@mail.example.co.kr", "A_1@EXAMPLE.ORG", "a＠example.kr", "1@163.com"),
    *("ｈｏｎｇ＠ｅｘａｍｐｌｅ．ｃｏｍ", "gil\\_dong@example.com", "hong @ example. co.kr", "hong @example.com"),
    *("hong%40example.com", "hong%2540example.com", "hong&#64;example.com", "hong&#x40;example&#46;com"),
    *("hong&commat;example.com", "hong[at]example[dot]com", "hong (at) example.com", "hong골뱅이example.com"),
    *("hong\\u0040example.com", "&#104;&#111;&#64;&#101;&#120;.com", "hong@studio.design", "a@b.io"),
]
RESIDENTS = [
    *("900101-1234567", "900101 - 2234567", "9001011234567", "051231 4234567", "900101  1234567"),
    *("900101-1******", "900101-123****", "900101-1xxxxxx", "900101-2○○○○○○"),
    *("19900101-1234567", "900101\t1234567", "900101%2D1234567", "900101/1234568", "1503153123455"),
]
UNLABELLED = [
    *((value, PHONE) for value in PHONES),
    *((value, EMAIL) for value in ADDRESSES),
    *((value, RESIDENT_NUMBER) for value in RESIDENTS),
    *((value, CARD_NUMBER) for value in ("4111-1111-1111-1111", "5555555555554444", "3782-822463-10005")),
    ("5310-12**-****-1234", CARD_NUMBER),
    ("M123A4567", PASSPORT_NUMBER),
    ("13-19-123456-70", DRIVERS_LICENCE_NUMBER),
    ("서울 19-123456-70", DRIVERS_LICENCE_NUMBER),
    ("P123456789012", CUSTOMS_NUMBER),
]
LABELLED = [
    ("한빛은행 {} 홍길동", "123-456-789012", ACCOUNT_NUMBER),
    ("제 계좌는 {}입니다", "3333012345678", ACCOUNT_NUMBER),
    ("입금: 국민 {}", "123456-04-123456", ACCOUNT_NUMBER),
    ("신한 {}", "110 123 456789", ACCOUNT_NUMBER),
    ("{} (농협)", "302-1234-5678-91", ACCOUNT_NUMBER),
    ("{} 예금주 홍길동", "1002-123-456789", ACCOUNT_NUMBER),
    ("{}로 입금해 주세요", "1002-123-456789", ACCOUNT_NUMBER),
    ("계좌 {0} 또는 {0}", "123-12-123456", ACCOUNT_NUMBER),
    ("https://a.example/pay?account={}&x=1", "123456789012", ACCOUNT_NUMBER),
    ("https://a.example/?q=%EA%B3%84%EC%A2%8C%20{}", "123-456-789012", ACCOUNT_NUMBER),
    ("신용카드 번호는 {}", "1234 5678 9012 3456", CARD_NUMBER),
    ("결제는 {} 으로", "4111 1111 1111 1111", CARD_NUMBER),
    ("여권 번호: {}", "M12345678", PASSPORT_NUMBER),
    ("Passport No. {}", "ab1234567", PASSPORT_NUMBER),
    ("면허번호 {}", "131912345670", DRIVERS_LICENCE_NUMBER),
    ("운전면허증 {}", "13 19 123456 70", DRIVERS_LICENCE_NUMBER),
    ("통관부호 {}", "p1234-5678-9012", CUSTOMS_NUMBER),
    ("주민번호는 {}", "850315.2345678", RESIDENT_NUMBER),
    ("주민등록번호: {}", "850315 / 2345678", RESIDENT_NUMBER),
    ("주민등록번호 {}", "85.03.15-2345678", RESIDENT_NUMBER),
    ("외국인등록번호 {}", "198503156345678", RESIDENT_NUMBER),
    ("12-{}", "850315-2345678", RESIDENT_NUMBER),
    ("https://a.example/member/{}", "8503152345678", RESIDENT_NUMBER),
    ("user_{}_photo.jpg", "01012345678", PHONE),
    ("https://a.example/?next=tel%3D{}", "01012345678", PHONE),
    ("전화 {0}, {0} 및 {0} / 전송 {0}", "555-0199", PHONE),
    ("T. {0} F. {0}", "555-0199", PHONE),
    ("{}로 전화 주세요", "1600-2400", PHONE),
    ("{}", "hong@example.com.json", EMAIL),
    ("mailto:{}?subject=hi", "hong@example.com", EMAIL),
]


def mask_text(text):
    return mask_personal_data(pa.array([text]))[0].as_py()


@pytest.mark.parametrize(("value", "placeholder"), UNLABELLED)
def test_personal_data_is_masked_in_any_position(value, placeholder):
    templates = [
        "{}",
        "여기는{}으로 주세요",
        "담당(본사 {})에게",
        "1. {}.",
        "했다.{0}이다.{0}다.",
        "{0}, {0}/{0} {0}",
        "2024-01-02 {}\n3번",
    ]
    assert [mask_text(template.format(value)) for template in templates] == [
        template.format(placeholder) for template in templates
    ]


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-15, 2024.03.15, 2024. 3. 15., 20240315, 02.03.2024, 2024-03-15 10:30:45",
        "1,234,567,890원, 15880000원, 1600-2400원, 1800-2000 kcal, +1,234,567, 9001011234567원",
        "대법원 2019다123456, 2020헌마1234, 서울중앙지법 2021가합512345, 제1588-1234호, 공고 제2023-1234호",
        "제10조 제1항 제2호, 제123조의2, 법률 제19234호",
        "접수번호 20240315000123, 접수번호: 0212345678, 사업자등록번호 123-45-67890",
        "ISBN 978-89-010-1234-5, 9788901012345, ISBN 0312345678, ISSN 1588-1234, 8801011234567",
        "법인등록번호 110111-1234567, | 주식회사 | 110111-1000001 |",
        "pkg@1.2.3, react@18.2.0-rc.next, @scope/name@latest, logo@2x.png, @mention, 단가@1,000, getty@tty1.service",
        "보르헤스(1899-1986), 1544-1610년, 0.020588235, 3.01012345678, 192.168.0.1, v1.2.3",
        "https://example.com/2018/0200000000AKR, example.com/read?no=2005012170409, 2019 2020 2021, 123-4567",
        "1800-2400자, 1600-3000 달러, 1800-2400시간, +1234567890, +12345678901.5, +12345678901원",
        "03. 02. 1200-1400, 2024.03.02 0900-1830, 3/02 900-1100, 3월 5일(화) 1800-2200, 2024-03-05 1600-1930",
        "a @ b.T, see @app.route",
        "git@host.example.org:team/repo.git, ssh -p 22 deploy@build.example.com, rsync a root@example.com:/srv",
        "postgres://app:pw@db.example.com/app, ssh://me@example.com, pi@raspberrypi.local",
        "out = h@self.proj, q@k.transpose(-2, -1), inputs@layer.weight, y = W@x.to(device), x@np.eye(3)",
        'created 1703151234567, {"updated_at": 1503153123455}, 1703151234, 20240315103045, 2024-03-15T01:02:03Z',
        "doi:10.5555/0311234567, https://doi.org/10.5555/abc.010-1234-5678, 10.5555/j.1588-1234.2020",
        "123e4567-e89b-1588-1234-a26614174000, 9f01012345678cab77d0e41d8cd98f00b",
        "해상도 1800-3200, 회전수 1577-2310 구간, 850315.2345679, 20240315-0000123",
        "은행 잔액 1234567890원, 입금일 2024-03-15 10:30, 계좌 개설 20240315103045, 계좌 사업자 123-45-67890",
        "국민 1234567890명, 은행 2019 2020 2021, 카드 매출 2019 2020 2021 2022, 주문번호 4111-1111-1111-1111",
        "4000 4500 5000 6000, 1234-5678-9012-3456, 모델 M12345678, 여권 발급 20240315, 123-456-789012",
    ],
)
def test_other_numbers_and_code_are_unchanged(text):
    assert mask_text(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("전화: 123-4567", f"전화: {PHONE}"),
        ("고객센터 1544-1555", f"고객센터 {PHONE}"),
        ("Tel.0212345678", f"Tel.{PHONE}"),
        ("주민등록번호 110111-1000001", f"주민등록번호 {RESIDENT_NUMBER}"),
        ("주문번호 010-1234-5678", f"주문번호 {PHONE}"),
        ("010-1234-5678-2번", f"{PHONE}번"),
        ("900101-1234567-010-1234-5678", f"{RESIDENT_NUMBER}-{PHONE}"),
        ("3. 02-2100-2200, 3. 02. 2100-2114", f"3. {PHONE}, 3. {PHONE}"),
        ("3월 5일 문의 1800-2200", f"3월 5일 문의 {PHONE}"),
        ("1-010-1234-5678", f"1-{PHONE}"),
        ("Mobile010.1234.5678Fax", f"Mobile{PHONE}Fax"),
    ],
)
def test_context_decides_an_ambiguous_number(text, expected):
    assert mask_text(text) == expected


def test_nulls_chunks_and_empty_arrays_keep_their_shape():
    result = mask_personal_data(pa.chunked_array([["a@example.com", None], [], ["그대로"]], pa.string()))
    assert result.equals(pa.array([EMAIL, None, "그대로"], pa.large_string()))
    assert mask_personal_data(pa.array([], pa.string())).equals(pa.array([], pa.large_string()))


@pytest.mark.parametrize(
    "unit", ["0", "%20", "계좌 1234567890123456789 ", "a", "a@", "1-", "a.", "@a.", "( ", "+1 ", "@ a . ", "1x"]
)
def test_long_repetitive_text_is_unchanged(unit):
    filler = unit * (50_000 // len(unit))
    assert mask_text(f"{filler} 또는 010-1234-5678, a@example.com") == f"{filler} 또는 {PHONE}, {EMAIL}"


@given(st.lists(st.tuples(st.text("가나다은는로 ,\n", min_size=1), st.sampled_from(UNLABELLED))))
def test_only_personal_data_changes(pieces):
    expected = "".join(f"{words}{placeholder}" for words, (_, placeholder) in pieces)
    assert mask_text("".join(f"{words}{value}" for words, (value, _) in pieces)) == expected
    assert mask_text(expected) == expected


@pytest.mark.parametrize(("template", "value", "placeholder"), LABELLED)
def test_labelled_numbers_and_links_are_masked(template, value, placeholder):
    assert mask_text(template.format(value)) == template.format(placeholder)


FRAGMENTS = [*(value for value, _ in UNLABELLED), *(part for row in LABELLED for part in (*row[0].split("{}"), row[1]))]


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*FRAGMENTS, " ", "-", "/", "a", "7"]), max_size=4).map("".join))
def test_prefilter_skips_nothing_that_the_rules_match(text):
    assert mask_text(text) == mask_string(text)
