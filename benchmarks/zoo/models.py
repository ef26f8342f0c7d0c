"""Other people's models, each built by its own package and called as its users call it.

Resemblyzer and silero-vad bring trained weights. The others have their released shapes and random
weights, so nothing is downloaded.
"""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Exhibit(NamedTuple):
    model: torch.nn.Module
    run: Callable[[Any], Tensor]  # takes the model or a frozen copy, and gives its answer
    trains: bool = False


def _voice(seconds: int) -> np.ndarray:
    """Sixteen-kilohertz bursts of a gliding, voice-like tone over noise."""
    time = np.arange(16000 * seconds) / 16000
    phase = 2 * np.pi * (140 * time + 6 * np.sin(3 * time))
    tone = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 20))
    noise = np.random.default_rng(0).normal(0, 0.01, len(time))
    return (0.1 * tone * (np.sin(5 * time) > -0.3) + noise).astype(np.float32)


def _gradient(model: torch.nn.Module, loss: Tensor) -> Tensor:
    gradients = torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)
    return torch.cat([gradient.flatten() for gradient in gradients if gradient is not None])


def resemblyzer() -> Exhibit:
    from resemblyzer import VoiceEncoder, wav_to_mel_spectrogram

    windows = (
        torch.from_numpy(wav_to_mel_spectrogram(_voice(10))).unfold(0, 160, 77).mT.contiguous()
    )
    return Exhibit(VoiceEncoder("cpu", verbose=False).eval(), lambda model: model(windows))


def silero_vad() -> Exhibit:
    from silero_vad import load_silero_vad

    chunks = torch.from_numpy(_voice(4)).split(512)

    def run(model: Any) -> Tensor:
        model.reset_states()
        return torch.cat([model(chunk, 16000) for chunk in chunks])

    return Exhibit(load_silero_vad(), run)


def open_unmix() -> Exhibit:
    from openunmix.model import OpenUnmix

    spectrogram = torch.rand(1, 2, 2049, 258)  # six seconds
    return Exhibit(OpenUnmix(2049, max_bin=1487).eval(), lambda model: model(spectrogram))


def easyocr() -> Exhibit:
    from easyocr.model.vgg_model import Model

    line = torch.rand(1, 1, 64, 400)
    return Exhibit(Model(1, 256, 256, 97).eval(), lambda model: model(line, None))


def flair() -> Exhibit:
    from flair.data import Dictionary, Sentence
    from flair.embeddings import FlairEmbeddings, StackedEmbeddings
    from flair.models import LanguageModel, SequenceTagger

    letters, tags, draw = Dictionary(), Dictionary(add_unk=False), random.Random(0)
    for letter in "abcdefghijklmnopqrstuvwxyz \n":
        letters.add_item(letter)
    for tag in ("NOUN", "VERB", "OTHER"):
        tags.add_item(tag)
    readers = [LanguageModel(letters, forward, 1024, 1, 100) for forward in (True, False)]
    embeddings = StackedEmbeddings([FlairEmbeddings(reader) for reader in readers])
    texts = [
        [
            "".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 7)))
            for _ in range(draw.randint(5, 25))
        ]
        for _ in range(16)
    ]

    def run(model: Any) -> Tensor:
        sentences = [Sentence(words) for words in texts]
        model.predict(sentences, return_probabilities_for_all_classes=True)
        tokens = [token for sentence in sentences for token in sentence]
        return torch.tensor([[tag.score for tag in t.get_tags_proba_dist("pos")] for t in tokens])

    return Exhibit(SequenceTagger(embeddings, tags, "pos", hidden_size=256).eval(), run)


def _stanza(trains: bool) -> Exhibit:
    from stanza.models.common.hlstm import HighwayLSTM
    from torch.nn.utils.rnn import pack_padded_sequence

    lengths = sorted(torch.randint(5, 35, (32,)).tolist(), reverse=True)
    words = pack_padded_sequence(torch.randn(32, lengths[0], 325), lengths, batch_first=True)
    options = {"batch_first": True, "bidirectional": True, "highway_func": torch.tanh}
    model = HighwayLSTM(325, 200, 2, rec_dropout=0.25 * trains, **options).train(trains)

    def run(model: Any) -> Tensor:
        output = model(words, lengths)[0].data
        return _gradient(model, output.square().mean()) if trains else output

    return Exhibit(model, run, trains)


def _recurrent_ppo(trains: bool) -> Exhibit:
    from sb3_contrib import RecurrentPPO
    from sb3_contrib.common.recurrent.type_aliases import RNNStates

    observations, starts = torch.randn(128, 8, 4), (torch.rand(128, 8) < 0.03).float()
    first = RNNStates(*[(torch.zeros(1, 8, 256), torch.zeros(1, 8, 256))] * 2)
    actions = torch.randint(2, (1024,))

    def collect(policy: Any) -> Tensor:
        states, values = first, []
        for observation, start in zip(observations, starts, strict=True):
            _, value, _, states = policy(observation, states, start, deterministic=True)
            values.append(value)
        return torch.cat(values)

    def update(policy: Any) -> Tensor:
        by_sequence = observations.transpose(0, 1).flatten(0, 1)
        values, odds, _ = policy.evaluate_actions(by_sequence, actions, first, starts.T.flatten())
        return _gradient(policy, values.square().mean() - odds.mean())

    policy = RecurrentPPO("MlpLstmPolicy", "CartPole-v1", device="cpu").policy
    return Exhibit(policy.train(trains), update if trains else collect, trains)


ZOO: dict[str, Callable[[], Exhibit]] = {
    "Resemblyzer, 10 s of speech": resemblyzer,
    "silero-vad, 4 s in chunks": silero_vad,
    "Open-Unmix, 6 s of music": open_unmix,
    "EasyOCR's recogniser, a line": easyocr,
    "Flair's tagger, 16 sentences": flair,
    "Stanza's highway LSTM, 32 sentences": lambda: _stanza(False),
    "The same, training with recurrent dropout": lambda: _stanza(True),
    "RecurrentPPO, 128 steps of 8 environments": lambda: _recurrent_ppo(False),
    "The same, an update": lambda: _recurrent_ppo(True),
}
