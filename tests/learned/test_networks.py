"""NISQA, Distill-MOS and the speaker similarity, against their packages called directly."""

import math
import shutil
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio import scoring
from torch_kudio.learned import distill_mos, nisqa, speaker
from torch_kudio.primitives import conversion
from torch_kudio.scoring.runnable import try_out

from ..support.networks import nisqa_weights, speaker_model

RATE = 16_000
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*is not the published file")]


def speech(seconds, clips=1):
    return tk.samples.noisy_pair(clips=clips, seconds=seconds, snr_db=20)


def columns(e, r, measure, rate=RATE):
    return scoring.collect(scoring.start(e, r, rate, [measure]))[0]


def test_the_published_values(oracles, recordings):
    soundfile = pytest.importorskip("soundfile")
    for package in ("librosa", "distillmos"):
        pytest.importorskip(package)
    files = [recordings / "voicebank" / kind / "p232_003.flac" for kind in ("clean", "noisy", "enhanced")]
    clips = [soundfile.read(file, 4 * RATE, dtype="float32")[0] for file in files]
    metrics = [tk.measure("nisqa", weights=oracles / "nisqa/nisqa.tar"), tk.measure("distill_mos")]
    scores = tk.score(clips, None, RATE, metrics)
    assert scores["nisqa_mos"].tolist() == pytest.approx([4.5842, 4.1055, 4.5185], abs=1e-4)
    assert scores["distill_mos"].tolist() == pytest.approx([4.2386, 4.0663, 4.1830], abs=1e-4)
    assert try_out(metrics[:1], RATE) == {"nisqa": "weights 7ec4cf937514dd3f"}


@pytest.mark.parametrize("rate", [16_000, 48_000])
def test_nisqa_is_torchmetrics_on_each_clip_alone(rate, monkeypatch):
    weights = nisqa_weights()
    from torchmetrics.functional.audio import nisqa as theirs

    monkeypatch.setattr(theirs, "NISQA_DIR", str(Path(weights).parent))
    monkeypatch.setattr(theirs, "_load_nisqa_model", theirs._load_nisqa_model.__wrapped__)
    clips = [clip[:length] for clip, length in zip(speech(2, clips=2)[0], (32_000, 20_001), strict=True)]
    expected = torch.stack([theirs.non_intrusive_speech_quality_assessment(clip, rate) for clip in clips])
    scores = tk.score(clips, None, rate, [tk.measure("nisqa", weights=weights)])
    assert list(scores) == [f"nisqa_{key}" for key in ("mos", "noisiness", "discontinuity", "coloration", "loudness")]
    assert_close(torch.stack(list(scores.values()), -1), expected)


@pytest.mark.filterwarnings("error:n_fft")
def test_nisqa_s_limits():
    measure = tk.measure("nisqa_mos", weights=nisqa_weights())
    clip = speech(60)[0][0]
    value, skipped = columns([clip, clip[:2240], clip[:2239], clip[:1]], None, measure)["nisqa_mos"].scores
    assert value[:2].isfinite().all() and skipped.tolist() == [False, False, True, True]
    with pytest.raises(tk.InputError, match="301 s, and the limit is 300"):
        tk.score(torch.zeros(301 * RATE), None, RATE, [measure])


def test_nisqa_runs_once_for_columns_that_are_named_one_by_one(monkeypatch):
    weights, calls = nisqa_weights(), []
    hook = nisqa.load(weights).network.register_forward_hook(lambda *_: calls.append(1))
    scores = tk.score(
        speech(1)[0], None, RATE, [tk.measure(f"nisqa_{k}", weights=weights) for k in ("mos", "loudness")]
    )
    hook.remove()
    assert len(calls) == 1 and scores["nisqa_mos"] != scores["nisqa_loudness"]


def test_a_file_that_is_not_nisqa_is_refused(tmp_path):
    nisqa_weights()
    (tmp_path / "page.tar").write_text("<html>")
    for name, message in (("page.tar", "does not hold NISQA"), ("missing.tar", "There is no file")):
        with pytest.raises(tk.InputError, match=message):
            tk.metrics.Score(tk.measure("nisqa", weights=tmp_path / name), RATE)


def test_distill_mos_is_microsoft_s_and_prints_nothing(capsys):
    network = pytest.importorskip("distillmos").ConvTransformerSQAModel().eval()
    clip = speech(10)[0][0]
    clips = [clip[:length] for length in (160_000, 122_881, 9000)]
    with torch.no_grad():
        expected = torch.cat([network(clip[None])[0] for clip in clips])
    capsys.readouterr()
    distill_mos.load.cache_clear()
    random_state = torch.get_rng_state()
    assert_close(tk.score(clips, None, RATE, "distill_mos")["distill_mos"], expected)
    assert capsys.readouterr().out == "" and torch.equal(torch.get_rng_state(), random_state)

    with torch.no_grad():
        from_24k = network(conversion.convert(clips[2][None], conversion.small_ratio(24_000, RATE)))
    assert_close(tk.score(clips[2], None, 24_000, "distill_mos")["distill_mos"], from_24k[0, 0])
    with pytest.raises(tk.InputError, match="works at 16000 Hz"):
        tk.measure("distill_mos", resample_to=8000)


def direct_embedding(folder, clip):
    import transformers

    network = transformers.AutoModelForAudioXVector.from_pretrained(folder).eval()
    inputs = transformers.AutoFeatureExtractor.from_pretrained(folder)(clip, sampling_rate=RATE, return_tensors="pt")
    with torch.no_grad():
        return network(**inputs).embeddings[0]


@pytest.mark.parametrize("architecture", ["WavLMForXVector", "UniSpeechSatForXVector"])
def test_speaker_similarity_is_the_cosine_of_transformers_embeddings(architecture):
    folder = speaker_model(architecture=architecture)
    voices = tk.samples.speech()
    estimates, references = [voices[0][:9000], voices[4], voices[8]], [voices[1], voices[9][:8000], voices[8]]
    expected = []
    for pair in zip(estimates, references, strict=True):
        expected.append(torch.cosine_similarity(*(direct_embedding(folder, clip.numpy()) for clip in pair), dim=0))
    got = tk.score(estimates, references, RATE, [tk.measure("speaker_similarity", model=folder)])
    assert_close(got["speaker_similarity"], torch.stack(expected))
    assert max(expected[:2]) < 0.999


def test_speaker_similarity_of_short_silent_and_long_clips(monkeypatch):
    measure = tk.measure("speaker_similarity", model=speaker_model())
    voice = tk.samples.speech()[0][4000:28_000]
    estimates = [voice[:50], voice[:0], 0 * voice, voice, voice, voice * math.nan]
    references = [voice, voice, voice, voice[:7999], 0 * voice, voice]
    scores = columns(estimates, references, measure)["speaker_similarity"].scores
    assert scores.value[0].isfinite() and scores.value[1:3].tolist() == [0, 0]
    assert scores.skipped.tolist() == [False, False, False, True, True, False] and scores.failed[5]

    monkeypatch.setattr(speaker, "_LONGEST_PIECE", len(voice))
    assert tk.score(voice.repeat(3), voice, RATE, [measure])["speaker_similarity"].item() == pytest.approx(1, abs=1e-6)


def test_a_speaker_model_is_recorded_by_its_weights_or_its_commit(tmp_path, monkeypatch):
    def heading(model):
        measure = tk.measure("speaker_similarity", model=model)
        return columns(*speech(1), measure)["speaker_similarity"].output.heading

    assert heading(speaker_model()) == heading(shutil.copytree(speaker_model(), tmp_path / "copy"))
    assert heading(speaker_model()) != heading(speaker_model(seed=1))

    # This is how the hub's cache holds a model.
    commit, cached = "1234abcd" * 5, tmp_path / "hub/models--lab--voices"
    shutil.copytree(speaker_model(), cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert heading("lab/voices") == "Speaker sim. (voices@1234abcd)"
    recorded = try_out([tk.measure("speaker_similarity", model="lab/voices")], RATE)
    assert recorded == {"speaker_similarity": "lab/voices@1234abcd"}


def test_a_model_that_lacks_weights_is_refused(tmp_path):
    incomplete = shutil.copytree(speaker_model(), tmp_path / "incomplete")
    from safetensors.torch import load_file, save_file

    weights = load_file(incomplete / "model.safetensors")
    kept = {key: tensor.clone() for key, tensor in weights.items() if not key.startswith("projector")}
    save_file(kept, incomplete / "model.safetensors", {"format": "pt"})
    causes = {
        speaker_model(architecture="WavLMModel"): "lacks",
        incomplete: "lacks 2",
        tmp_path: "Cannot",
        None: "name",
    }
    for folder, cause in causes.items():
        with pytest.raises(tk.InputError, match=cause):
            tk.metrics.Score(tk.measure("speaker_similarity", model=folder), RATE)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("nisqa", "librosa", "nisqa"),
        ("distill_mos", "distillmos.sqa", "distillmos"),
        ("speaker_similarity", "transformers", "speaker"),
    ],
)
def test_a_missing_extra_is_named_before_any_clip_comes(name, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    distill_mos.load.cache_clear()
    with pytest.raises(tk.DependencyError, match=rf"pip install 'torch-kudio\[{extra}\]'"):
        tk.metrics.Score(name, RATE)
