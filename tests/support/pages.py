"""Reading an HTML report without a browser."""

import base64
import html
import io
import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np


class PageCard(NamedTuple):
    text: str
    start: float
    seconds: float
    sounds: list[np.ndarray]  # Each is (time,) or (time, channels).
    pictures: list[np.ndarray]  # Their brightness, from 0 to 255.
    scores: dict[str, str]  # By the signals' names.


def source(path="r.html"):
    return Path(path).read_text(encoding="utf-8")


def visible_text(markup):
    markup = re.sub(r"<(script|style).*?</\1>", "", markup, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def cards(path="r.html"):
    import soundfile
    from PIL import Image

    def embedded(media, markup):
        return [io.BytesIO(base64.b64decode(data)) for data in re.findall(rf'"data:{media}/\w+;base64,([^"]+)', markup)]

    found = []
    for markup in re.findall(r"<article.*?</article>", source(path), flags=re.DOTALL):
        times = re.search(r'data-start="(.*?)" data-seconds="(.*?)"', markup)
        start, seconds = map(float, times.groups()) if times else (0, 0)
        sounds = [soundfile.read(stream)[0] for stream in embedded("audio", markup)]
        pictures = [np.asarray(Image.open(stream).convert("L")) for stream in embedded("image", markup)]
        scores = dict(re.findall(r'class="name">(.*?)</b> <span class="quiet score">(.*?)<', markup))
        found.append(PageCard(visible_text(markup), start, seconds, sounds, pictures, scores))
    return found


def file_columns(path="r.html"):
    """The cells of the table of files, by their headings."""
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', source(path))[1])
    columns = [data["file"], data["system"], *data["columns"]]
    return {
        column["name"]: ["" if index is None else column["texts"][index] for index in column["cells"]]
        for column in columns
    }
