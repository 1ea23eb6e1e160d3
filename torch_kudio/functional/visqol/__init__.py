"""ViSQOL v3 (Hines et al. 2015; Chinen et al. 2020), as Google's program of conformance version 333 computes it.

`score.py` has the public function, which goes through these steps. All of them work on padded batches in float64.

    modes.py          The sizes of frames, bands and patches for speech and for audio.
    waveforms.py      Converts the signals' rate, aligns the estimate, and gives it the reference's level.
    spectrograms.py   Makes a gammatone spectrogram of each signal.
    matching.py       Cuts the reference's into patches, and finds each patch in the estimate's.
    features.py       Compares each matched pair, again after aligning it to the sample, and pools the pairs.
    mappings.py       Turns the pooled similarities into an opinion score.

`in_step.py` is the differentiable part, which `ViSQOLLoss` uses.
"""
