"""A markup injection payload, and an HTML parser that exposes the elements, table rows and text of a page."""

from html.parser import HTMLParser

from markdown_it import MarkdownIt

INJECTION_PAYLOAD = (
    '</p><script>alert(1)</script><img src="http://127.0.0.1:9/a.png" onerror=alert(2)> '
    "![x](http://127.0.0.1:9/b.png) [y](javascript:alert(3)) | a | b | {{ 7*7 }} \x1b[31m\x1b]0;title\x07 \u202e"
)
DISPLAYED_PAYLOAD = INJECTION_PAYLOAD.replace("\x1b", r"\x1b").replace("\x07", r"\x07").replace("\u202e", r"\u202e")


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.rows, self._pieces = [], [], []
        self._in_cell = False
        self.feed(html)

    @classmethod
    def of_markdown(cls, markdown):
        return cls(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))

    @property
    def text(self):
        return " ".join("".join(self._pieces).split())

    @property
    def tags(self):
        return {tag for tag, _ in self.elements}

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag == "tr":
            self.rows.append([])
        elif tag in ("th", "td"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("th", "td")

    def handle_data(self, data):
        self._pieces.append(data)
        if self._in_cell:
            self.rows[-1][-1] += data
