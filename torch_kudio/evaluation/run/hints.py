"""Advice on delays that a run without `align` has scored as errors."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from ...functional.delay import find_delay
from ..audio import batches
from ..audio.clips import Job, Loader
from ..corpus.items import Item

_FILES = 5
_SECONDS = 20


def delay_hint(system: str, items: Sequence[Item], loader: Loader) -> str | None:
    """Advice if most of a few files, spread over those that were scored, plainly lag or lead their references."""
    sample = items[:: max(1, len(items) // _FILES)][: 1 if loader.settings.stems else _FILES]
    delays = []
    for clip in (loader.load(Job(item, [system]))[0] for item in sample):
        if clip.references:
            e, r = (
                [source[:, : _SECONDS * clip.rate] for source in side] for side in (clip.estimates, clip.references)
            )
            batch = batches.pad(
                [replace(clip, estimates=e, references=r if loader.settings.stems else r[:1])], pinned=False
            )
            found = find_delay(batch.estimate, batch.reference, clip.rate, max_seconds=2.0)  # type: ignore[arg-type]
            best = int(found.strength.argmax())
            if found.confident().flatten()[best] and (delay := int(found.delay.flatten()[best])):
                delays.append((1000 * delay / clip.rate, delay))
    if 2 * len(delays) <= len(sample):
        return None
    milliseconds, delay = statistics.median_low(delays)
    return (
        f"{system} {'lags' if delay > 0 else 'leads'} the reference by about {abs(milliseconds):.1f} ms "
        f"({abs(delay)} samples) in {len(delays)} of {len(sample)} files tried, which lowers its scores. "
        "Use --align to remove the delay."
    )
