"""`--pattern`: reads fields such as `{id}` and `{source}` from the names in a listing."""

import os
import re
import unicodedata
from collections.abc import Sequence

from ...errors import InputError
from ..spreadsheet import column_key
from .listing import AUDIO_SUFFIXES, MEDIA_SUFFIXES, SOURCE_FOLDER
from .stems import is_usual_stem

ID = "id"
SOURCE = "source"

_TOKEN = re.compile(r"\{[^{}]*\}|\*\*/|.", re.DOTALL)
_WILDCARDS = {"*": "[^/]*?", "**/": "(?:.*/)?"}


class Pattern:
    """One pattern. It must match a whole name: a path inside the folder that was given, without the extension.

    A field and `*` stay within one part of the path, and `**/` stands for any folders. Where a name could be split in
    several ways, `{id}` takes as much as it can, since ids often hold the separator.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        without_extension, extension = os.path.splitext(text)
        if extension.lower() in AUDIO_SUFFIXES | MEDIA_SUFFIXES:
            text = without_extension

        self.fields: list[str] = []
        expression = ""
        for token in _TOKEN.findall(unicodedata.normalize("NFC", text)):
            if token in _WILDCARDS:
                expression += _WILDCARDS[token]
            elif token[0] in "{}":
                expression += self._add_field(token)
            else:
                expression += re.escape(token)
        if not self.fields:
            raise InputError(f"The pattern {self.text!r} has no field, such as {{id}}.")
        if SOURCE in self.fields and ID not in self.fields:
            raise InputError(f"The pattern {self.text!r} has {{source}}, so it needs {{id}} too.")
        self._expression = re.compile(expression, re.IGNORECASE | re.DOTALL)

    def read(self, name: str) -> dict[str, str] | None:
        """The value of each field in a name, or None if the name does not match."""
        match = self._expression.fullmatch(unicodedata.normalize("NFC", name))
        if match is None:
            return None
        values = dict(zip(self.fields, match.groups(), strict=True))
        if SOURCE in values and _names_a_source(values[ID]) and not _names_a_source(values[SOURCE]):
            return None  # The pattern {id}/{source} is not meant for s1/utterance, which has the usual layout.
        if is_usual_stem(values.get(SOURCE, "")) and values[ID].endswith("_no"):  # Demucs has no_vocals and no_drums.
            values[ID] = values[ID].removesuffix("_no")
            values[SOURCE] = "no_" + values[SOURCE]
        return values

    def _add_field(self, token: str) -> str:
        """Record a field, and give the regular expression for it."""
        field = column_key(token.strip("{}"))
        if not field:
            raise InputError(f"In the pattern {self.text!r}, each field needs a name between braces, as in {{id}}.")
        if field in self.fields:
            raise InputError(f"The pattern {self.text!r} has {token} twice. Write * for one of them.")
        self.fields.append(field)
        return "([^/]+)" if field == ID else "([^/]+?)"


def _names_a_source(text: str) -> bool:
    return is_usual_stem(text) or SOURCE_FOLDER.fullmatch(text) is not None


class Patterns:
    """The patterns of a run, of which the first that matches reads a name. It keeps the fields that become labels."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._patterns = [Pattern(text) for text in texts]
        self._unused = list(self._patterns)
        self._unmatched_name: str | None = None
        self.labels_by_path: dict[str, dict[str, str]] = {}

    def __bool__(self) -> bool:
        return bool(self._patterns)

    @property
    def labels(self) -> list[str]:
        """The fields other than `{id}` and `{source}`."""
        fields = [field for pattern in self._patterns for field in pattern.fields]
        return [field for field in dict.fromkeys(fields) if field not in (ID, SOURCE)]

    def read(self, name: str, path: str) -> dict[str, str]:
        """The fields in the name of the file at `path`. There are none if no pattern matches."""
        for pattern in self._patterns:
            values = pattern.read(name)
            if values is not None:
                if pattern in self._unused:
                    self._unused.remove(pattern)
                self.labels_by_path[path] = {field: values[field] for field in values.keys() - {ID, SOURCE}}
                return values
        self._unmatched_name = name
        return {}

    def about_unused(self) -> list[str]:
        """A sentence for each pattern that has read no name so far."""
        example = f" such as {self._unmatched_name!r}" if self._unmatched_name else ""
        return [
            f"The pattern {pattern.text!r} reads no file. A pattern must match a whole path inside a folder{example}."
            for pattern in self._unused
        ]
