"""The similarity of two voices: the cosine between their embeddings by an x-vector model of `transformers`."""

import functools
import math
import os

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, pad

from ..errors import InputError, require
from .pretrained import TRAINING_ONLY, Model, folder_stamp, hub_commit, loading, names_for_results, on_device

DEFAULT_MODEL = "microsoft/wavlm-base-plus-sv"
_RATE = 16_000
_LEAST_SAMPLES = _RATE // 2  # The usual networks give no embedding under a third of a second.
_LONGEST_PIECE = 60 * _RATE  # Their attention takes memory by the square of the length.


def speaker_similarity(estimate: Tensor, reference: Tensor, *, model: str | os.PathLike[str] = DEFAULT_MODEL) -> Tensor:
    """The cosine for each pair of `(items, time)` clips at 16 kHz.

    It is 0 for a muted estimate, and NaN for a silent or too short reference.
    """
    loaded = load(model)
    cosines = estimate.new_zeros(len(estimate))
    for item, (voice, wanted_voice) in enumerate(zip(estimate, reference, strict=True)):
        if len(wanted_voice) < _LEAST_SAMPLES or not wanted_voice.any():
            cosines[item] = math.nan
        elif voice.any():
            cosines[item] = cosine_similarity(_embedding(voice, loaded), _embedding(wanted_voice, loaded), dim=0)
    return cosines


def _embedding(clip: Tensor, model: Model) -> Tensor:
    """A clip's embedding, which for a long clip is the mean over equal pieces.

    Each piece goes through the network alone, as padding would change its embedding.
    """
    network = on_device(model.network, clip.device)
    clip = pad(clip.float(), (0, max(_LEAST_SAMPLES - len(clip), 0)))
    embeddings = []
    for piece in clip.tensor_split(math.ceil(len(clip) / _LONGEST_PIECE)):
        inputs = model.front_end(
            piece.cpu().numpy(), sampling_rate=_RATE, return_tensors="pt", return_attention_mask=False
        )
        embeddings.append(network(**inputs.to(clip.device)).embeddings[0])
    return torch.stack(embeddings).mean(0)


def load(model: str | os.PathLike[str] = DEFAULT_MODEL) -> Model:
    """A model of the Hugging Face hub by its name, or one in a folder."""
    if not isinstance(model, (str, os.PathLike)):
        raise InputError(f"model must be a model's name or its folder, not {model!r}. For the default, leave it out.")
    name = os.path.expanduser(model)
    return _load(name, folder_stamp(name))


@functools.lru_cache(maxsize=2)
def _load(name: str, stamp: object) -> Model:
    """`stamp` only makes the cache miss once a folder's files have changed."""
    transformers = require("transformers", "The speaker similarity", "'torch-kudio[speaker]'")
    try:
        with loading():
            network, report = transformers.AutoModelForAudioXVector.from_pretrained(
                name, trust_remote_code=False, output_loading_info=True
            )
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        missing = sorted(key for key in report["missing_keys"] if not any(part in key for part in TRAINING_ONLY))
        if missing:  # transformers would make them up.
            raise ValueError(f"it lacks {len(missing)} trained weights, such as {missing[-1]}")
        if extractor.sampling_rate != _RATE:
            raise ValueError(f"it works at {extractor.sampling_rate} Hz, and not at {_RATE}")
        about, label_template = names_for_results(network, name, hub_commit(transformers, name))
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(
            f"Cannot load the speaker model {name!r} ({cause}). Name an x-vector model of the Hugging Face hub, which "
            "must be reachable the first time, or its folder: speaker_similarity(model='MODEL')."
        ) from error
    return Model(network.float().eval(), about, label_template, extractor)
