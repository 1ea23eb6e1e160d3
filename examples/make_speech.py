"""Synthesise the sentences in torch_kudio/samples with Piper.

    pip install piper-tts huggingface_hub scipy
    python examples/make_speech.py --out out/speech

Piper samples its durations and timbre, so every run gives slightly different audio.
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice
from scipy.io import wavfile
from scipy.signal import resample_poly

SAMPLE_RATE = 16_000
PEAK = 0.5
LEAD_IN, TAIL = 0.15, 0.15  # seconds of quiet around each sentence
FLOOR = 1e-4  # RMS of the noise under the speech: a recording's pauses are quiet, but never exactly zero

SENTENCES = {
    "en_US-ljspeech-medium": [
        "The ferry left just before the fog came in.",
        "She keeps fresh ginger, and a jar of honey.",
        "Nobody thought the old bridge would hold.",
        "Pour the boiling water over the leaves.",
    ],
    "en_US-john-medium": [
        "A yellow kite was caught in the church roof.",
        "Measure it twice, then cut along the edge.",
        "Those thick gloves belong to my brother.",
        "We watched the geese fly south all morning.",
    ],
    "en_GB-cori-high": [
        "The last train to the coast is usually quiet.",
        "After the storm, the garden smelled of pine.",
        "Would you bring six plates and a sharp knife?",
        "His voice echoed through the empty library.",
    ],
}


def load_voice(name: str) -> PiperVoice:
    locale, speaker, quality = name.split("-")
    model = f"{locale[:2]}/{locale}/{speaker}/{quality}/{name}.onnx"
    model_path = hf_hub_download("rhasspy/piper-voices", model)
    config_path = hf_hub_download("rhasspy/piper-voices", f"{model}.json")
    return PiperVoice.load(model_path, config_path)


def synthesise(voice: PiperVoice, text: str, generator: np.random.Generator) -> np.ndarray:
    audio = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text)])
    audio = resample_poly(audio, SAMPLE_RATE, voice.config.sample_rate)
    audio = np.pad(audio * PEAK / np.abs(audio).max(), (round(LEAD_IN * SAMPLE_RATE), round(TAIL * SAMPLE_RATE)))
    return np.round((audio + FLOOR * generator.standard_normal(len(audio))) * 32768).astype(np.int16)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("out/speech"), help="where the WAV files go")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(0)
    for name, sentences in SENTENCES.items():
        voice = load_voice(name)
        speaker = name.split("-")[1]
        for number, text in enumerate(sentences, 1):
            path = out / f"{speaker}_{number}.wav"
            audio = synthesise(voice, text, generator)
            wavfile.write(path, SAMPLE_RATE, audio)
            print(f"{path}  {len(audio) / SAMPLE_RATE:.2f} s")


if __name__ == "__main__":
    main()
