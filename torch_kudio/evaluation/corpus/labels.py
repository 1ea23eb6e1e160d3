"""Gives each recording the fields of its files' names as labels, which `--by` can group by."""

import os

from ..text import counted, listed
from .listing import files_in
from .manifest import Manifest
from .patterns import Patterns
from .recordings import Corpus


def read_names_in(manifest: Manifest, columns: list[str], patterns: Patterns) -> None:
    """Let the patterns read the files in a manifest's columns, by the whole cell or else by the file's name."""
    for column in columns:
        for row, path in zip(manifest.rows.values(), manifest.paths(column), strict=True):
            name = os.path.splitext(row[column].replace("\\", "/"))[0]
            if path and not patterns.read(name, path):
                patterns.read(os.path.basename(name), path)


def add_labels(corpus: Corpus, patterns: Patterns) -> None:
    """A field may be in the name of any of a recording's files. If two of them disagree, the label stays empty."""
    for label in patterns.labels:
        in_dispute = []
        for recording in corpus.recordings:
            values = {recording.groups.get(label, "")}
            for paths in (recording.reference, *recording.estimates.values()):
                for path in files_in(paths):
                    values.add(patterns.labels_by_path.get(path, {}).get(label, ""))
            values.discard("")
            if len(values) > 1:
                in_dispute.append(recording.id)
            recording.groups[label] = values.pop() if len(values) == 1 else ""
        if in_dispute:
            corpus.hints.append(
                f"The files of {counted(len(in_dispute), 'recording')} ({listed(in_dispute)}) differ in {{{label}}}, "
                "so that label is empty. To ignore a part of the names, write * in its place."
            )
