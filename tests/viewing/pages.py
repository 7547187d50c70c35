"""Reads a written page back, as tags and as text."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
from PIL import Image


class Page(HTMLParser):
    """`rows` has the cells of every row of every table."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.rows, self._in_cell = [], "", [], False
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]

    def between(self, first, last):
        return self.text.rpartition(first)[2].partition(last)[0]

    def pictures(self):
        files = (base64.b64decode(image["src"].partition(",")[2]) for image in self.all("img"))
        return [np.asarray(Image.open(io.BytesIO(file))) for file in files]
