"""One card's audio: the same stretch of a file's reference and of each system, within a number of bytes."""

from collections.abc import Sequence
from typing import NamedTuple

from ....catalog import CATALOG
from ...rows import Row
from . import levels, media
from .tracks import Sound, Track, first_of_source, read_tracks
from .worst_stretch import worst_start

_LONGEST_SECONDS = 10.0
_SHORTEST_SECONDS = 3.0
_SAME_SECONDS = 0.1  # A signal that ends so little before the others needs no remark.
_CLIPPING_PEAK = 1.001  # Full scale, with room for the rounding of the gain.


class Choice(NamedTuple):
    """One signal as a card offers it. Without `audio`, its `remarks` say why it cannot be heard."""

    name: str
    row: Row | None  # None for a reference.
    source: int | None  # Which of the row's sources it is, if the row covers several.
    remarks: list[str]
    audio: str = ""  # A data URL.
    picture: str = ""  # That of its spectrogram.


class Excerpt(NamedTuple):
    """The signals of one file, and which stretch of it they hold."""

    choices: list[Choice]
    start: float = 0
    seconds: float = 0  # 0 if there is nothing to hear.
    caption: str = ""

    @property
    def size(self) -> int:
        """The bytes that it adds to the page."""
        return sum(len(choice.audio) + len(choice.picture) for choice in self.choices)


def excerpt_of(rows: Sequence[Row], focus: Row, budget: float) -> Excerpt:
    """The excerpt for the rows of one file. A long file is cut to where `focus` is worst.

    It takes about `budget` bytes, or more if even the shortest excerpt does not fit in those.
    """
    tracks = read_tracks(rows, focus)
    playable = [track for track in tracks if track.is_playable]
    if not playable:
        return Excerpt([Choice(track.name, track.row, track.source, track.remarks) for track in tracks])

    levels.bring_together(playable)
    sounds = [track.sound for track in playable]
    rate = media.common_rate(sounds)
    duration = max(sound.seconds for sound in sounds)
    seconds, lossy = _seconds_and_format(sounds, rate, min(duration, _LONGEST_SECONDS), budget)
    start, place = 0.0, "the whole file"
    if seconds < duration:
        start, place = _where_to_cut(playable, focus, seconds)
        start = min(start, duration - seconds)  # The last frame reaches past the end.

    cuts = [sound.cut(start, seconds).at_rate(rate).cut(0, seconds) for sound in sounds]
    gain = levels.common_gain(cuts, playable)
    offset = focus.segment_start or 0  # Times are told as they are in the file.
    for track, cut in zip(playable, cuts, strict=True):
        if track.sound.seconds < duration - _SAME_SECONDS:
            track.remarks.append(f"It ends at {offset + track.sound.seconds:.2f} s.")
        if cut.peak == 0 and start < track.sound.seconds:
            track.remarks.append("It is silent here.")
        if gain * cut.peak > _CLIPPING_PEAK:
            track.remarks.append(f"Its samples reach {cut.peak:.3g}, and are clipped here.")
    cuts = [cut.scaled(gain).clipped() for cut in cuts]

    urls = zip([media.audio_url(cut, lossy=lossy) for cut in cuts], media.picture_urls(cuts), strict=True)
    choices = []
    for track in tracks:
        audio, picture = next(urls) if track.is_playable else ("", "")
        choices.append(Choice(track.name, track.row, track.source, track.remarks, audio, picture))

    start += offset
    if focus.segment_start is not None and seconds == duration:
        place = "the segment that was scored"
    sentences = [f"{start:.2f} to {start + seconds:.2f} s, {place}.", f"The pictures reach {rate / 2000:g} kHz."]
    if levels.turned(gain):
        sentences.append(f"All signals are {levels.turned(gain)}.")
    if lossy:
        sentences.append("The audio is compressed with MP3 to keep the page small.")
    return Excerpt(choices, start, seconds, " ".join(sentences))


def _seconds_and_format(sounds: Sequence[Sound], rate: int, wanted: float, budget: float) -> tuple[float, bool]:
    """How much of the sounds fits in the budget, and whether that takes a lossy format."""
    for_audio = budget - len(sounds) * media.PICTURE_BYTES
    least = min(wanted, _SHORTEST_SECONDS)

    def fitting_seconds(lossy: bool) -> float:
        return for_audio / sum(media.bytes_per_second(len(sound.samples), rate, lossy=lossy) for sound in sounds)

    lossy = fitting_seconds(lossy=False) < least
    return max(least, min(wanted, fitting_seconds(lossy))), lossy


def _where_to_cut(playable: Sequence[Track], focus: Row, seconds: float) -> tuple[float, str]:
    """The start of the excerpt, and the words that say why it is there."""
    estimates = [track for track in playable if track.row is focus]
    if not estimates:
        return worst_start([(playable[0].sound, None)], seconds), f"where {playable[0].name} is loudest"

    others = [track for track in playable if track.row is not focus]
    if not others or _has_a_prompt(focus):  # A prompt may say something else, and so may the other systems.
        return worst_start([(track.sound, None) for track in estimates], seconds), f"where {focus.system} is loudest"

    # The partner is the reference or, without one, the first of the other systems.
    partner = min(others, key=lambda track: track.row is not None).row
    of_partner = [track for track in others if track.row is partner]
    is_stem = focus.source is not None and focus.permutation is None
    pairs = []
    for track in estimates:
        other = first_of_source(of_partner, track.source).sound
        if not is_stem:  # Scoring pads a stem that is too short, and otherwise cuts the longer signal.
            other = other.cut(0, min(other.seconds, track.sound.seconds))
        pairs.append((track.sound, other))
    name = "the reference" if partner is None else partner.system
    return worst_start(pairs, seconds), f"where {focus.system} differs most from {name}"


def _has_a_prompt(row: Row) -> bool:
    """Whether a row's reference only shows a voice, to judge by the built-in metrics that have scored it."""
    measures = [measure for measure in CATALOG.values() if any(output.name in row.scores for output in measure.outputs)]
    comparing = [measure for measure in measures if measure.against == "reference"]
    return bool(comparing) and all(measure.takes_prompt for measure in comparing)
