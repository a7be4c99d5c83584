"""A loopback Common Crawl.

with common_crawl() as crawl:
    crawl.add_dump("CC-MAIN-2026-17")    # base_url = crawl.url, index_url = crawl.index_url
    crawl.inject_fault(503, ".wet.gz", times=2)
"""

import gzip
import uuid

from tests.fakes.file_server import FileServer
from tests.fakes.generated_text import generate_document

MENU = "우리 동네 소식\n본문 바로가기\n로그인\n회원가입\n뉴스\n생활\n문화\n홈 > 생활 > 읽을거리"
FOOTER = (
    "목록\n이전 글\n다음 글\n회사소개 | 이용약관 | 개인정보처리방침\n"
    "상호: 보기 주식회사 사업자등록번호: 000-00-00000\nCopyright © 2026 Example. All rights reserved."
)
ENGLISH = "Home\nAbout us\nThis page is written in English, and says nothing that anyone needs to remember.\n"


def make_wet_record(text, url="https://example.com/", languages="kor", kind="conversion"):
    body = text.encode()
    headers = {
        "WARC-Type": kind,
        "WARC-Target-URI": url,
        "WARC-Date": "2026-04-10T08:10:00Z",
        "WARC-Record-ID": f"<urn:uuid:{uuid.uuid5(uuid.NAMESPACE_URL, url)}>",
        "WARC-Identified-Content-Language": languages,
        "Content-Type": "text/plain",
        "Content-Length": len(body),
    }
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value is not None)
    return f"WARC/1.0\r\n{lines}\r\n".encode() + body + b"\r\n\r\n"


def make_wet_file(records):
    """As Common Crawl writes it: a warcinfo record first, and each record a gzip member."""
    info = make_wet_record("isPartOf: a fake crawl\r\n", "urn:info", None, "warcinfo")
    return b"".join(gzip.compress(record, mtime=0) for record in [info, *records])


class CommonCrawl(FileServer):
    def __init__(self):
        super().__init__()
        self.listed = ["CC-MAIN-2008-2009", "CC-MAIN-2009-2010", "CC-MAIN-2012"]
        self.files = {}
        self.texts = {}
        """For each dump, the prose of its Korean pages by URL."""

    @property
    def index_url(self):
        return f"{self.url}/collinfo.json"

    def list_dump(self, dump):
        """Name it in collinfo.json, whether or not its files exist."""
        if dump not in self.listed:
            self.listed.append(dump)

    def add_dump(self, dump, *, segments=4, files=2, pages=20):
        """`files` WET files in each segment, each with `pages` Korean pages among as many others."""
        texts, paths = {}, []
        for number in range(segments * files):
            records = []
            for page in range(pages):
                url = f"https://example.com/{dump}/{number}/{page}"
                texts[url] = generate_document(url)
                languages = ("kor", "kor,eng", "kor", None)[page % 4]
                records += [make_wet_record(f"{MENU}\n{texts[url]}\n{FOOTER}", url, languages)]
                records += [make_wet_record(ENGLISH, f"{url}/en", ("eng", None, "eng,kor")[page % 3])]
            paths += [f"crawl-data/{dump}/segments/{1783663951000 + number // files}.52/wet/{number:05}.warc.wet.gz"]
            self.files[paths[-1]] = make_wet_file(records)
        self.files[f"crawl-data/{dump}/wet.paths.gz"] = gzip.compress("".join(f"{path}\n" for path in paths).encode())
        self.texts[dump] = texts
        self.list_dump(dump)

    def route(self, request):
        if request.path == "/collinfo.json":
            request.reply(200, [{"id": dump, "name": f"{dump} Index"} for dump in sorted(self.listed, reverse=True)])
        elif request.path[1:] in self.files:
            request.reply_file(self.files[request.path[1:]])
        else:
            request.reply(404, b'<?xml version="1.0"?><Error><Code>NoSuchKey</Code></Error>')


def serve_common_crawl(port=0):
    return CommonCrawl().serve(port)
