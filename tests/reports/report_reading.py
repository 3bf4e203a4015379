"""Reading a report back, without a browser."""

import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

TAGS = {
    *("html", "head", "meta", "title", "style", "body", "h1", "h2", "div", "p", "small", "figure"),
    *("img", "figcaption", "details", "summary", "table", "tr", "th", "td", "ul", "li"),
}


class Report(HTMLParser):
    """A page's `texts` in order, and the `plots`' texts. It fails unless the page stands alone."""

    def __init__(self, path):
        super().__init__()
        self.texts, self.plots, self.tag = [], {}, None
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.verdict, self.text = self.texts[1], "\n".join(self.texts)

    def handle_starttag(self, tag, attributes):
        attributes, self.tag = dict(attributes), tag
        assert tag in TAGS and "href" not in attributes
        if tag == "figure":
            self.figure = attributes["id"]
        if tag == "img":
            kind, _, data = attributes["src"].partition(",")
            assert kind == "data:image/svg+xml;base64"
            elements = list(ElementTree.fromstring(base64.b64decode(data)).iter())
            links = [v for e in elements for k, v in e.attrib.items() if k.endswith("href")]
            assert all(link.startswith(("#", "data:")) for link in links)
            assert not [e for e in elements if e.tag.endswith(("}script", "}tspan"))]  # no mathtext
            self.plots[self.figure] = [e.text for e in elements if e.tag.endswith("}text")]

    def handle_data(self, data):
        if data.strip() and self.tag not in ("style", "title"):
            self.texts.append(data.strip())


def row_names(axes):
    return [text.get_text() for text in axes.get_yticklabels()]


def legend_names(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]
