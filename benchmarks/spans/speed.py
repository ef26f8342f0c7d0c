"""The paper's tagger beside the same model on torch.nn.RNN: an epoch, and tagging raw text.

    python benchmarks/spans/speed.py MPQA VECTORS

Both sides share the batches, optimiser, tokeniser and decoder. Only ours pays for recurrent
dropout and the penalty on hidden layers, which torch.nn.RNN cannot do.
"""

import argparse
import copy
import statistics
import time
from dataclasses import replace
from pathlib import Path

import torch
from prose import documents_of
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from pyopinion import freeze
from pyopinion.spans.formats.mpqa import Mpqa
from pyopinion.spans.inputs import Batch
from pyopinion.spans.job import TaggerJob
from pyopinion.spans.network import Network
from pyopinion.spans.recipes import choose_recipe
from pyopinion.spans.train import Trainer
from pyopinion.spans.words import MAX_VECTORS
from pyopinion.training.loop import fit
from pyopinion.training.run import Run

ROUNDS = 3


class PlainNetwork(torch.nn.Module):
    def __init__(self, fused: Network) -> None:
        super().__init__()
        first = fused.stack[0]
        self.head = copy.deepcopy(fused.head)
        self.rnn = torch.nn.RNN(
            first.input_size, first.hidden_size, len(fused.stack), "relu", bidirectional=True
        )
        for ours, theirs in zip(fused.layers.parameters(), self.rnn.parameters(), strict=True):
            theirs.requires_grad_(ours.requires_grad).detach().copy_(ours.detach())

    def forward(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        steps = torch.arange(int(batch.lengths.max()))[:, None]
        starts = batch.lengths.cumsum(0) - batch.lengths
        tokens = pack_padded_sequence(starts + steps, batch.lengths, enforce_sorted=False)
        words = PackedSequence(batch.vectors[batch.words[tokens.data]], *tokens[1:])
        return self.head(self.rnn(words)[0].data)[tokens.data.argsort()].T[None], []


def with_plain_networks(job: TaggerJob) -> TaggerJob:
    twin = copy.copy(job)
    twin.network = networks = copy.deepcopy(job.tagger.network)
    networks.parts = [PlainNetwork(part) for part in networks.parts]
    networks.networks = torch.nn.ModuleList(networks.parts)
    twin.tagger = replace(job.tagger, network=networks)
    return twin


def report(what: str, seconds: dict[str, list[float]]) -> None:
    ours, theirs = map(statistics.median, seconds.values())
    print(f"{what}: {ours:.2f} s, torch.nn.RNN {theirs:.2f} s, {theirs / ours:.1f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mpqa", type=Path)
    parser.add_argument("vectors", type=Path)
    args = parser.parse_args()
    corpus, run, cpu = Mpqa(args.mpqa), Run(quiet=True), torch.device("cpu")
    train, dev, _ = corpus.fold(0)
    vectors = Trainer(corpus.sentences, args.vectors, MAX_VECTORS, None, run, cpu).vectors
    job = TaggerJob(train, dev[:100], vectors, None, choose_recipe("paper", {}), run, cpu)
    fit(job, replace(job.optimisation, epochs=5), run)  # so that there are spans to find
    jobs = {"fused": job, "plain": with_plain_networks(job)}
    torch.testing.assert_close(*(j.tagger.probabilities(job.dev) for j in jobs.values()))

    loaded = replace(job.tagger, network=freeze(job.tagger.network))  # as `load` gives it
    taggers = {"fused": loaded, "plain": jobs["plain"].tagger}
    texts = documents_of(corpus.sentences)
    tagging, epochs = ({name: [] for name in jobs} for _ in range(2))
    for _ in range(ROUNDS):
        for name, tagger in taggers.items():
            started = time.perf_counter()
            tagger.predict(texts)
            tagging[name].append(time.perf_counter() - started)
    for _ in range(ROUNDS):
        for name, own in jobs.items():
            epochs[name].append(fit(own, replace(own.optimisation, epochs=1), run)[0].seconds)
    print(f"{torch.get_num_threads()} threads, one network for each of DSE and ESE")
    report(f"tagging {sum(len(s.tokens) for s in corpus.sentences):,} tokens of raw text", tagging)
    report(f"an epoch of {len(train):,} sentences", epochs)


if __name__ == "__main__":
    main()
