"""An excerpt holds the damage, wherever that is planted in real speech and music and however long it is."""

import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt, stft

from torch_kudio import samples
from torch_kudio.evaluation.report.page.tracks import Sound
from torch_kudio.evaluation.report.page.worst_stretch import worst_start

TRIALS = 6
SECONDS = 3  # Of the excerpt.


def low_passed(piece, rate, generator):
    return sosfiltfilt(butter(8, 500, fs=rate, output="sos"), piece)


DAMAGES = {
    "noise": lambda piece, rate, generator: piece + 0.05 * generator.standard_normal(piece.shape),
    "loud noise": lambda piece, rate, generator: 3 * generator.standard_normal(piece.shape),
    "silence": lambda piece, rate, generator: 0 * piece,
    "too soft": lambda piece, rate, generator: piece / 10,
    "low-passed": low_passed,
    "inverted": lambda piece, rate, generator: -piece,
}
ONLY_IN_PART = ("too soft", "inverted")  # In a whole file, these are no damage.


@pytest.fixture(scope="module", params=["bundled speech", "enhanced speech", "vocals", "mixture"])
def pair(request):
    """An estimate with small errors throughout and its reference, as `(channels, time)`, and their rate."""
    if request.param == "enhanced speech":
        soundfile = pytest.importorskip("soundfile")
        folder = request.getfixturevalue("recordings") / "voicebank"
        estimate, reference = (
            np.concatenate([soundfile.read(path)[0] for path in sorted((folder / kind).iterdir())[:8]])[None]
            for kind in ("enhanced", "clean")
        )
        return estimate, reference, 16_000
    if request.param == "bundled speech":
        reference, rate = np.concatenate([clip.numpy() for clip in samples.speech()])[None], 16_000
    else:
        stems = request.getfixturevalue("song").numpy()
        reference, rate = stems[-1] if request.param == "vocals" else stems.sum(0), 48_000
    noise = np.random.default_rng(0).standard_normal(reference.shape)
    return reference + 0.003 * reference.std() * noise, reference, rate


def place_for(length, clean, damage, generator):
    """A random stretch in which the reference sounds, since most damages change nothing where it rests.

    A change of level or polarity is damage only if a part of the sound is left as it was.
    """
    for first in generator.integers(clean.shape[-1] - length, size=1000):
        stretch = slice(first, first + length)
        share_left = 1 - np.square(clean[:, stretch]).sum() / np.square(clean).sum()
        if clean[:, stretch].std() > 0.7 * clean.std() and (damage not in ONLY_IN_PART or share_left > 0.03):
            return stretch
    raise AssertionError("There is no such stretch.")


def with_rests(signals, generator):
    """The signals with the same silence around them, of up to twice their length."""
    before, after = generator.integers(signals[0].shape[-1], size=2)
    return [np.pad(signal, ((0, 0), (before, after))) for signal in signals]


def most_in_a_second(change, rate):
    """The size of what was planted in its worst second, as the sum of its spectrogram."""
    of_each_frame = abs(stft(change, nperseg=rate // 25)[2]).sum((0, 1))  # There are 50 frames in a second.
    return np.convolve(of_each_frame, np.ones(50)).max()


@pytest.mark.parametrize("damage", DAMAGES)
def test_the_excerpt_holds_planted_damage(pair, damage):
    healthy, clean, rate = pair
    time = clean.shape[-1]
    generator = np.random.default_rng(list(DAMAGES).index(damage))
    for share in np.geomspace(0.04, 0.9, TRIALS):
        length = round(share * time)
        damaged = place_for(length, clean, damage, generator)
        estimate = healthy.copy()
        estimate[:, damaged] = DAMAGES[damage](healthy[:, damaged], rate, generator)

        gain = 1 if damage in ONLY_IN_PART else generator.choice([1, 0.1, -1, 32768])
        e, r, planted = with_rests([estimate, clean, estimate - healthy], generator)
        start = worst_start([(Sound(np.float32(gain * e), rate), Sound(np.float32(r), rate))], SECONDS)

        held = planted[:, round(start * rate) :][:, : SECONDS * rate]
        case = f"{share:.0%} from {damaged.start / rate:.1f} s, gain {gain}"
        least = 0.2 if damage in ONLY_IN_PART and share > 0.5 else 0.8  # Then the rest may be what is damaged.
        assert most_in_a_second(held, rate) > least * most_in_a_second(planted, rate), case


@pytest.mark.parametrize(("gain", "damage"), [(1, 4), (0.25, 4), (0.1, 10), (10, 0.1), (-1, -1)])
def test_damage_that_brings_a_stretch_back_to_the_level_of_the_reference(pair, gain, damage):
    healthy, clean, rate = pair
    generator = np.random.default_rng(0)
    for _ in range(3):
        damaged = place_for(rate, clean, "too soft", generator)
        estimate = gain * healthy
        estimate[:, damaged] *= damage
        start = worst_start([(Sound(np.float32(estimate), rate), Sound(np.float32(clean), rate))], 6)
        assert start - 0.3 < damaged.start / rate and damaged.stop / rate < start + 6.3


def test_a_short_burst_outweighs_a_long_mild_error():
    reference = np.concatenate([clip.numpy() for clip in samples.speech()])[None]
    noise = np.random.default_rng(0).standard_normal(reference.shape).astype(np.float32)
    noise[:, : 12 * 16_000] *= 0.02
    noise[:, 12 * 16_000 : 25 * 16_000] = 0
    noise[:, 25 * 16_000 : 26 * 16_000] *= 0.06
    noise[:, 26 * 16_000 :] = 0
    start = worst_start([(Sound(reference + noise, 16_000), Sound(reference, 16_000))], 10)
    assert 16 <= start <= 25
