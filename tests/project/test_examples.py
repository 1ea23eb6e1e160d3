"""Short runs of the scripts in examples/."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.signal import resample_poly

from torch_kudio import samples

soundfile = pytest.importorskip("soundfile")
pytest.importorskip("torchaudio")
pytestmark = pytest.mark.slow

RATE = samples.SAMPLE_RATE


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # Lightning's seeding sets these two, so have them undone.
    monkeypatch.setenv("PL_SEED_WORKERS", "0")
    return importlib.import_module


@pytest.fixture
def denoiser(example):
    pytest.importorskip("lightning")
    return example("denoiser")


@pytest.fixture
def separation(example):
    pytest.importorskip("matplotlib")
    return example("informed_separation")


def run(module, *arguments):
    return module.main([str(argument) for argument in arguments])


def folder_of(folder, rate=RATE, **files):
    folder.mkdir()
    for name, audio in files.items():
        soundfile.write(folder / f"{name}.wav", audio, rate, subtype="FLOAT")
    return folder


def noise(seconds, seed=0, rate=RATE):
    return 0.05 * np.random.default_rng(seed).standard_normal(round(seconds * rate))


def si_sdr(estimate, reference):
    explained = np.corrcoef(estimate, reference)[0, 1] ** 2
    return 10 * np.log10(explained / (1 - explained))


def test_the_bundled_speech_is_as_its_readme_says():
    paths = samples.paths()
    assert len(paths) == 12 and sum(path.stat().st_size for path in paths) < 1_500_000
    for path, speech in zip(paths, samples.speech(), strict=True):
        info = soundfile.info(path)
        assert (info.samplerate, info.channels, info.subtype) == (RATE, 1, "PCM_16")
        assert 2.5 < info.duration < 4.5 and speech.abs().max() == pytest.approx(0.5, abs=0.01)


def test_denoiser_improves_held_out_clips_and_logs_what_its_files_score(denoiser, tmp_path):
    logged = run(denoiser, "--epochs", 2, "--steps", 15, "--accelerator", "cpu", "--out", tmp_path)
    clean, noisy, enhanced = (
        [soundfile.read(path)[0] for path in sorted((tmp_path / name).iterdir())]
        for name in ("clean", "noisy", "enhanced")
    )
    improvement = np.mean([si_sdr(e, c) - si_sdr(n, c) for c, n, e in zip(clean, noisy, enhanced, strict=True)])
    assert improvement > 1 and len({len(clip) for clip in clean}) > 1
    assert logged["val/si_sdr_i"] == pytest.approx(improvement, abs=1e-3)
    restored = denoiser.Denoiser.load_from_checkpoint(tmp_path / "denoiser.ckpt", map_location="cpu")
    np.testing.assert_allclose(restored(torch.tensor(noisy[0]).float()[None])[0].detach(), enhanced[0], atol=1e-6)


def test_denoiser_holds_out_whole_sentences_and_unheard_noise(denoiser, tmp_path):
    train, held_out = denoiser.datasets(None, folder_of(tmp_path / "noise", hum=noise(5)), 8)
    assert (len(train.speech), len(held_out.speech)) == (9, 3)
    assert not any(torch.equal(a, b) for a in train.speech for b in held_out.speech)
    np.testing.assert_allclose(torch.cat([*train.noises, *held_out.noises]), noise(5), atol=1e-7)
    assert torch.equal(held_out[5][0], held_out[5][0]) and not torch.equal(train[5][0], train[5][0])


@pytest.mark.filterwarnings("ignore::torch_kudio.KudioWarning")
def test_denoiser_takes_stereo_folders_at_other_rates_with_silent_and_tiny_files(denoiser, tmp_path):
    clips = {f"{n} é": resample_poly(clip, 3, 1)[:, None].repeat(2, 1) for n, clip in enumerate(samples.speech()[:6])}
    speech = folder_of(tmp_path / "speech", 48_000, **clips, silent=np.zeros(96_000), tiny=noise(0.01))
    (speech / "._0.wav").write_text("not audio")
    noises = folder_of(tmp_path / "noise", 8_000, short=noise(0.5), silent=np.zeros(8_000))
    options = ["--epochs", 1, "--steps", 4, "--accelerator", "cpu", "--out", tmp_path / "out"]
    logged = run(denoiser, "--speech", speech, "--noise", noises, *options)
    assert np.isfinite([logged["val/si_sdr_i"], logged["val/stoi_i"], logged["train/si_sdr_i"]]).all()


def test_separation_beats_the_mixture_and_pes_loss_quietens_the_rests(separation, tmp_path):
    results = run(separation, "--steps", 30, "--pes-weight", 1e-2, "--out", tmp_path)
    assert json.loads((tmp_path / "scores.json").read_text()) == results
    mixture, without, with_loss = (results[name] for name in ("mixture", "without PESLoss", "with PESLoss"))
    assert without["uSDR"]["db"] > mixture["uSDR"]["db"]
    assert with_loss["PES"]["db"] < without["PES"]["db"] < mixture["PES"]["db"]
    no_model, uninformed = results["no model"], results["uninformed model"]
    assert no_model["uSDR"]["db"] == pytest.approx(3.65, abs=0.05) and no_model["PES"]["db"] < -100
    assert mixture["uSDR"]["db"] < uninformed["uSDR"]["db"] < no_model["uSDR"]["db"] and uninformed != without
    assert {sum(cell.get("frames", 0) for cell in row.values()) for row in results.values()} == {96}
    assert (tmp_path / "attention.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("held_out", "frames"), [(False, 4), (True, 8)])
def test_separation_takes_songs_and_its_models_differ_only_in_the_loss(separation, tmp_path, held_out, frames):
    voice, band = np.concatenate([np.zeros(2 * 22_050), noise(7, 1, 22_050)]), noise(8, 2, 22_050)
    song = folder_of(tmp_path / "song", 22_050, lead=voice, band=band, mixture=noise(9, 3, 22_050))
    options = ["--vocals", "lead", "--steps", 3, "--pes-weight", 0, "--out", tmp_path / "out"]
    results = run(separation, "--songs", song, *options, *(["--held-out", song] if held_out else []))
    assert results["with PESLoss"] == results["without PESLoss"]
    assert sum(cell.get("frames", 0) for cell in results["mixture"].values()) == frames
    assert results["mixture"]["PES"]["frames"] >= 2


@pytest.mark.parametrize("informed", [False, True])
def test_only_an_informed_separator_depends_on_the_activity(separation, informed):
    model = separation.VocalSeparator(informed=informed)
    mixture = torch.randn(2, 4 * RATE)
    activity, _ = separation.vocal_activity(mixture)
    with_true, with_inverted = model.separate(mixture, activity)[0], model.separate(mixture, -activity)[0]
    assert torch.equal(with_true, with_inverted) != informed


def test_separation_averages_usdr_over_the_excerpts_that_have_a_voice(separation):
    vocals = torch.randn(3, 4 * RATE) * torch.tensor([[1], [0.1], [0]])
    estimate = vocals * torch.tensor([[0.9], [0.99], [1]])  # 20 dB, 40 dB and none; pooled, they have 20 dB
    assert separation.summarise(estimate, vocals)["uSDR"] == {"db": pytest.approx(30, abs=0.01), "excerpts": 2}
    assert separation.summarise(estimate[2:], vocals[2:])["uSDR"] == {"db": None, "excerpts": 0}


def test_the_mixture_does_not_tell_whose_turn_it_is(example):
    songs = example("songs")
    whole = songs.Excerpts(*torch.randn(2, 16, songs.EXCERPT))
    duet = songs.take_turns(whole)
    torch.testing.assert_close(duet.mixture, whole.mixture)
    assert 0.3 < (duet.vocals == 0).float().mean() < 0.7 and 0 < (duet.vocals[:, 0] == 0).sum() < 16


def test_vocal_activity_marks_the_voice_at_a_hidden_offset(example):
    vocals = torch.zeros(8, 4 * RATE)
    vocals[:, RATE : 2 * RATE] = 0.1
    activity, starts = example("songs").vocal_activity(vocals)
    for row, start in zip(activity[..., 0].tolist(), starts, strict=True):
        assert row == [0] * start + [-1] * 8 + [1] * 8 + [-1] * 16 + [0] * (16 - start)


def test_framewise_music_gives_each_frame_one_score(example, tmp_path, capsys):
    lead, band = noise(4.5, 1), noise(4.5, 2)
    lead[: 2 * RATE] = 0
    estimate = lead + 0.1 * band
    estimate[:RATE] = estimate[3 * RATE : 4 * RATE] = 0
    song = folder_of(tmp_path / "song", lead=lead, band=band)
    separated = folder_of(tmp_path / "separated", lead=estimate, band=band + 0.1 * lead)
    scores = run(example("framewise_music"), song, "--estimates", separated)
    printed = capsys.readouterr().out
    assert "PPSES" in printed and "SSSSS" in printed and "10 of 10 frames" in printed
    leaked, lost = (10 * np.log10(np.sum(x**2)) for x in (estimate[RATE : 2 * RATE], lead[3 * RATE : 4 * RATE]))
    assert scores["PES"][1, :2].tolist() == pytest.approx([-120, leaked], abs=1e-3)
    assert scores["EPS"][1, 3].item() == pytest.approx(lost, abs=1e-3)
    assert scores["SDR"][1, 2].item() == pytest.approx(20, abs=0.5)


def test_framewise_music_covers_a_real_song(example, recordings):
    applies = ~torch.stack(list(run(example("framewise_music"), recordings / "music").values())).isnan()
    assert applies.shape == (3, 5, 20) and (applies.sum(0) == 1).all() and applies.flatten(1).any(1).all()


@pytest.mark.parametrize("option", ["--pes-weight=nan", "--pes-weight=inf", "--pes-weight=-1", "--steps=0"])
def test_separation_refuses_numbers_that_cannot_train(separation, capsys, option):
    with pytest.raises(SystemExit):
        run(separation, option)
    assert f"{option.split('=')[0]}: must be" in capsys.readouterr().err


def test_unusable_folders_are_refused_with_the_cause(example, denoiser, separation, tmp_path):
    framewise = example("framewise_music")
    song = folder_of(tmp_path / "song", lead=noise(5), band=noise(5, 1))
    broken = folder_of(tmp_path / "broken", lead=noise(1))
    (broken / "band.wav").write_text("not audio")
    silent = folder_of(tmp_path / "silent", **dict.fromkeys("abcd", np.zeros(RATE)))
    for module, arguments, message in [
        (framewise, [tmp_path / "absent"], "not a folder with audio"),
        (framewise, [broken], "band.wav cannot be read"),
        (framewise, [folder_of(tmp_path / "nan", lead=noise(1) * np.nan)], "NaN"),
        (framewise, [folder_of(tmp_path / "solo", lead=noise(1))], "two stems"),
        (
            framewise,
            [song, "--estimates", folder_of(tmp_path / "one", band=noise(5))],
            "no estimate of lead",
        ),
        (framewise, [song, "--estimates", folder_of(tmp_path / "cut", lead=noise(1), band=noise(1))], "last 1.0 s"),
        (framewise, [tmp_path], "one song's stems"),
        (framewise, [song, "--silence-db", "nan"], "silence_db must be"),
        (denoiser, ["--speech", song], "at least four"),
        (denoiser, ["--speech", silent], "silent is silent"),
        (denoiser, ["--noise", silent], "silent is silent"),
        (denoiser, ["--noise", song, "--out", song / "lead.wav"], "another --out"),
        (separation, ["--out", song / "lead.wav"], "another --out"),
        (separation, ["--songs", song], "one of: band, lead"),
        (separation, ["--songs", song, "--vocals", "lead"], "at least 8 s"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run(module, *arguments)
