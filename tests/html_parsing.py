"""Parsing of HTML reports for assertions."""

from base64 import b64decode
from html.parser import HTMLParser
from io import BytesIO

import numpy as np
from PIL import Image

MARKUP = '"><script>alert(1)</script> $x^$ [red] {{7*7}} 企鹅 \x1b[31m\u202e.'
"""Text that HTML, a plot, a template or a terminal would interpret if it were not escaped."""
DISPLAYED_MARKUP = r'"><script>alert(1)</script> $x^$ [red] {{7*7}} 企鹅 \x1b[31m\u202e.'


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def find_elements(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]

    def find_images(self, alt):
        urls = (image["src"] for image in self.find_elements("img") if image["alt"] == alt)
        return [decode_png(b64decode(url.partition(",")[2])) for url in urls]


def decode_png(png):
    return np.asarray(Image.open(BytesIO(png)))
