"""Removing menus and footers from a page. WET has no markup, so each line is classified by its text alone."""

import re
from itertools import groupby

_LONG_LINE_LENGTH = 80
_MAX_FOOTER_LENGTH = 300
_MAX_LIST_LINES = 8
_MIN_VERSE_LINES = 4

_MENU_ITEM = (
    r"홈|홈으로|home|top|로그인|로그아웃|login|회원 ?가입|마이 ?페이지|장바구니|사이트 ?맵"
    r"|(?:전체 ?)?메뉴(?: ?(?:열기|닫기))?|(?:통합 ?)?검색|닫기|더 ?보기|목록(?:보기|으로)?|맨 ?위로"
    r"|(?:이전|다음) ?(?:글|기사|페이지)?|(?:관련|인기|최신) ?(?:글|기사)|(?:공유|인쇄|구독)(?:하기)?"
    r"|스크랩|좋아요|댓글(?: ?(?:쓰기|달기))?|페이스북|트위터|카카오톡|공지 ?사항|고객 ?센터"
    r"|회사 ?소개|오시는 ?길|이용 ?약관|개인 ?정보 ?(?:처리|취급|보호) ?(?:방침|정책)|청소년 ?보호 ?정책"
    r"|[가-힣]{0,6} ?(?:바로 ?가기|건너뛰기)|skip to (?:main )?content"
)
_MENU = re.compile(rf"\W*+(?:(?:{_MENU_ITEM})\W*+){{1,12}}")
_LINK_BAR = re.compile(r"[^|>│ㅣ\d]{1,20}+(?:[|>│ㅣ][^|>│ㅣ\d]{1,20}+){2,}[|>│ㅣ]?")
_NOTICE_PREFIX = re.compile(
    r"\W*copyright\W*(?:c\W|\d{4})|로그인.{0,12}(?:이용|필요|작성).{0,12}(?:니다|세요)\.?$|(?:등록된 )?댓글이 없습니다"
)
# Each alternative begins with a literal, which lets `re` skip ahead instead of trying all of them everywhere.
_NOTICE = re.compile(
    r"©|ⓒ|all rights? reserved|powered by|무단 ?(?:전재|복제).{0,30}금(?:지\W*$|합니다|지합니다)"
    r"|책임자 ?:|발행인 ?:|편집인 ?:|사업자 ?(?:등록 ?)?번호\W{0,3}\d|통신 ?판매업? ?신고 ?(?:번호)?\W{0,3}[제\d]"
    r"|사이트[은는].{0,60}(?:쿠키를 사용|최적화되어)|스크립트.{0,30}(?:활성화|허용).{0,10}주(?:세요|십시오)"
)
_SENTENCE = re.compile(r"[가-힣)][.?!…。](?:\W|$)|[다요죠까]\W{0,3}$|[a-z][.?!]\W{0,2}$")
_LIST_ITEM = re.compile(r"(?:[-*•·①-⑳]|\d{1,2}[.)] |[가-하][.)] ).*\S \S")


def extract_prose(page: str) -> str:
    """Return the sentences of `page`, with the headings and lists among them."""
    lines = [line for line in map(str.strip, page.split("\n")) if line]
    runs = [(is_prose, list(run)) for is_prose, run in groupby(lines, _is_prose)]
    if not any(is_prose for is_prose, _ in runs):
        return "\n".join(_extract_verse(lines))
    kept_lines: list[str] = []
    for index, (is_prose, run) in enumerate(runs):
        kept_lines += (
            run
            if is_prose
            else _select_content_lines(run, follows_prose=index > 0, precedes_prose=index < len(runs) - 1)
        )
    return "\n".join(kept_lines)


def _is_prose(line: str) -> bool:
    has_prose_form = (len(line) >= _LONG_LINE_LENGTH and " " in line) or (
        line.count(" ") >= 2 and _SENTENCE.search(line)
    )
    return bool(has_prose_form) and not _is_boilerplate(line)


def _is_boilerplate(line: str) -> bool:
    if len(line) > _MAX_FOOTER_LENGTH:
        return False
    line = line.lower()
    is_link_bar = _LINK_BAR.fullmatch(line) and not _SENTENCE.search(line)
    # A paragraph that ends in a credit is still a paragraph.
    notice = _NOTICE.search(line)
    is_notice = notice and not (notice.start() >= _LONG_LINE_LENGTH // 2 and "다. " in line[: notice.start() + 1])
    return bool(is_link_bar or is_notice or _NOTICE_PREFIX.match(line) or _MENU.fullmatch(line))


def _select_content_lines(run: list[str], follows_prose: bool, precedes_prose: bool) -> list[str]:
    """Return the lines of `run`, which has no sentence, that belong to the adjacent prose."""
    if follows_prose and precedes_prose:
        content_lines = [line for line in run if not _is_boilerplate(line)]
        # A long run is a table or a list unless it holds menu items, or nothing but single words.
        if len(run) <= _MAX_LIST_LINES or (
            len(content_lines) == len(run) and sum(" " in line for line in run) > len(run) / 2
        ):
            return content_lines
    item_count = 0
    while (
        follows_prose
        and item_count < len(run)
        and _LIST_ITEM.match(run[item_count])
        and not _is_boilerplate(run[item_count])
    ):
        item_count += 1
    heading = run[item_count:][-1:] if precedes_prose else []
    return run[:item_count] + [line for line in heading if line.count(" ") >= 2 and not _is_boilerplate(line)]


def _extract_verse(lines: list[str]) -> list[str]:
    """Return the runs of multi-word lines of a page without sentences: a poem or a list, which a menu is not."""
    runs = groupby(lines, lambda line: line.count(" ") >= 2 and not _is_boilerplate(line))
    verses = [list(run) for is_phrase, run in runs if is_phrase]
    return [line for verse in verses if len(verse) >= _MIN_VERSE_LINES for line in verse]
