"""Model files for the tests, which download nothing: Google's from `visqol-python`, and small random networks."""

import functools
import tempfile
from pathlib import Path

import pytest
import torch

from benchmarks import oracles
from benchmarks.harness import installed

_SCRATCH = tempfile.TemporaryDirectory()


def visqol_models():
    if not installed("visqol"):
        pytest.skip("needs visqol-python")
    return str(oracles.visqol_models())


@functools.cache
def nisqa_weights(seed=0):
    """A checkpoint with NISQA's settings and layers, and random weights."""
    pytest.importorskip("librosa")
    from torchmetrics.functional.audio.nisqa import _NISQADIM

    settings = {"ms_fmax": 20000, "ms_n_fft": 4096, "ms_hop_length": 0.01, "ms_win_length": 0.02, "ms_n_mels": 48}
    settings |= {"ms_seg_length": 15, "ms_seg_hop_length": 4, "ms_max_segments": 1300}
    settings |= {"cnn_c_out_1": 4, "cnn_c_out_2": 4, "cnn_c_out_3": 4, "cnn_kernel_size": (3, 3), "cnn_dropout": 0.2}
    settings |= {"cnn_pool_1": [24, 7], "cnn_pool_2": [12, 5], "cnn_pool_3": [6, 3]}
    settings |= {"td_sa_d_model": 8, "td_sa_nhead": 1, "td_sa_num_layers": 1, "td_sa_h": 8, "td_sa_dropout": 0.1}
    settings |= {"pool_att_h": 8, "pool_att_dropout": 0}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = _NISQADIM(settings)
        for head in network.pool_layers:  # They start as copies of one.
            head.model.linear3.reset_parameters()
    file = Path(_SCRATCH.name, f"nisqa{seed}", "nisqa.tar")
    file.parent.mkdir()
    torch.save({"args": settings, "model_state_dict": network.state_dict()}, file)
    return str(file)


@functools.cache
def speaker_model(seed=0, architecture="WavLMForXVector"):
    """A folder with a narrow network of the default model's architecture, and random weights."""
    transformers = pytest.importorskip("transformers")
    network_class = getattr(transformers, architecture)
    config = network_class.config_class(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        conv_dim=(16,) * 7,
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=2,
        tdnn_dim=(16,) * 5,
        xvector_output_dim=16,
        use_weighted_layer_sum=True,
        initializer_range=0.3,
    )
    folder = Path(_SCRATCH.name, f"{architecture}{seed}")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network_class(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False, return_attention_mask=True).save_pretrained(folder)
    return str(folder)


def model_options(name):
    """The options with which a metric of the catalog needs no download."""
    if name in ("visqol_audio", "visqol_lattice"):
        return {"model": visqol_models()}
    if name == "nisqa":
        return {"weights": nisqa_weights()}
    if name == "speaker_similarity":
        return {"model": speaker_model()}
    return {}
