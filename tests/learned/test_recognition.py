"""Models load as they are saved and published. The ones here are tiny and random, and need no download."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

import torch_kudio as tk
from torch_kudio.learned.recognition import Recognizer

from ..support.corpora import RATE, corpus_fixture, rows_of, sentence  # noqa: F401

pytestmark = pytest.mark.slow
CLIP = torch.from_numpy(sentence(0))


@pytest.fixture
def transformers():
    pytest.importorskip("jiwer")
    return pytest.importorskip("transformers")


@pytest.fixture
def ctc(transformers, tmp_path):
    folder = tmp_path / "ctc"
    folder.mkdir()
    (folder / "vocab.json").write_text(json.dumps({"<pad>": 0, "<s>": 1, "</s>": 2, "<unk>": 3, "|": 4, "A": 5}))
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    config = transformers.Wav2Vec2Config(
        vocab_size=6, hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, conv_dim=[8] * 7
    )
    model = transformers.Wav2Vec2ForCTC(config)
    model.lm_head.bias.data[5] = 100  # It always hears "A".
    model.save_pretrained(folder)
    return folder


def save_whisper(transformers, folder, *, multilingual):
    """A model that lists languages, as English-only ones may too, and that has a spelling table."""
    special = ["<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|zh|>", "<|transcribe|>", "<|notimestamps|>"]
    ids = {token: index for index, token in enumerate(["a", *special])}
    folder.mkdir()
    (folder / "vocab.json").write_text(json.dumps(ids))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "normalizer.json").write_text(json.dumps({"colour": "color"}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"additional_special_tokens": special}))
    transformers.WhisperFeatureExtractor().save_pretrained(folder)

    tokens = {"pad_token_id": 1, "bos_token_id": 1, "eos_token_id": 1, "decoder_start_token_id": 2}
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    shape = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.WhisperConfig(vocab_size=len(ids), d_model=8, begin_suppress_tokens=None, **tokens, **shape)
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(
        max_length=6,
        suppress_tokens=[ids[token] for token in special],  # It can only say "a".
        is_multilingual=multilingual,
        lang_to_id={token: ids[token] for token in ("<|en|>", "<|zh|>")},
        task_to_id={"transcribe": ids["<|transcribe|>"]},
        no_timestamps_token_id=ids["<|notimestamps|>"],
        **tokens,
    )
    model.save_pretrained(folder)
    return folder


def scored(name, text, **options):
    """The row of one file."""
    return rows_of(tk.evaluate(None, "good/u0.wav", metrics=tk.measure(name, **options), text={"u0": text})).iloc[0]


def test_a_ctc_model_that_was_saved_with_a_language_model(ctc):
    for name in ("preprocessor_config.json", "tokenizer_config.json"):
        settings = json.loads((ctc / name).read_text())
        (ctc / name).write_text(json.dumps(settings | {"processor_class": "Wav2Vec2ProcessorWithLM"}))
    assert Recognizer(ctc, None)([CLIP], RATE) == ["A"]


def test_a_recogniser_leaves_the_device_after_an_epoch_and_comes_back(ctc, device, monkeypatch):
    lightning = pytest.importorskip("lightning")
    model, moves = Recognizer(ctc, None).model, []
    move = model.to
    monkeypatch.setattr(model, "to", lambda target: moves.append(target) or move(target))

    class Echo(lightning.LightningModule):
        def validation_step(self, step):
            return step

    steps = torch.utils.data.DataLoader([{"estimate": sentence(0)[None], "text": ["a"]}], batch_size=None)
    callback = tk.lightning.ScoreCallback(RATE, tk.measure("wer", recognizer=ctc))
    options = {"logger": False, "enable_progress_bar": False, "accelerator": device.type, "devices": 1}
    trainer = lightning.Trainer(callbacks=[callback], **options)
    for _ in range(2):
        assert trainer.validate(Echo(), steps, verbose=False) == [{"val/wer": 0}]
        assert [isinstance(target, torch.device) for target in moves] == [True, False] and moves[-1] == "cpu"
        moves.clear()


def test_an_english_only_whisper_that_lists_languages(transformers, tmp_path):
    folder = save_whisper(transformers, tmp_path / "whisper", multilingual=False)
    for language in (None, "en", "English"):
        assert set(Recognizer(folder, language)([CLIP], RATE)[0]) == {"a"}
    with pytest.raises(tk.InputError, match="cannot be told a language"):
        Recognizer(folder, "zh")


def test_english_uses_the_models_spelling_table_and_records_that(transformers, corpus, ctc, monkeypatch):
    whisper = save_whisper(transformers, corpus / "whisper", multilingual=True)
    monkeypatch.setattr(Recognizer, "__call__", lambda self, clips, sample_rate: ["The color."])
    with_table = scored("wer", "the colour", recognizer=whisper, normalizer="english")
    assert with_table["wer"] == 0 and with_table["wer_method"].endswith("normalised by english with the spelling table")
    without = scored("wer", "the colour", recognizer=ctc, normalizer="english")
    assert without["wer"] == 0.5 and without["wer_method"].endswith("normalised by english")


def test_cer_in_chinese_records_that_spaces_do_not_count(transformers, corpus):
    whisper = save_whisper(transformers, corpus / "whisper", multilingual=True)
    assert scored("cer", "a", recognizer=whisper, language="Chinese")["cer_method"].endswith("basic, without spaces")
    assert scored("cer", "a", recognizer=whisper, language="en")["cer_method"].endswith("normalised by basic")


def test_the_commit_of_a_hub_model_is_recorded(ctc, tmp_path):
    commit = "0123abcd" * 5
    repository = tmp_path / "hub" / "models--someone--model"
    shutil.copytree(ctc, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    code = "from torch_kudio.learned.recognition import Recognizer; print(Recognizer('someone/model', None).about)"
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert result.stdout.strip() == "someone/model@0123abcd", result.stderr
