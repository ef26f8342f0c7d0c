"""A run's last words: its dev accuracy beside the majority class's, and what would help."""

import math

import numpy as np

from pyopinion.ratings.job import NetworkJob

_LEAST_GAIN = 0.15  # of the majority class's mistakes


def verdict(job: NetworkJob) -> str:
    training, dev = job.training, job.dev
    commonest = int(job.scorer.shares().argmax())
    golds = training.labels.indices(dev.labels.names)[dev.targets[dev.chosen]]
    majority = float(np.mean(golds == commonest))
    source = "training" if dev is training else "cross-validated" if job.learners[1:] else "dev"
    scores = (
        f"{source} accuracy {job.accuracy:.3f}; always answering"
        f" {training.labels.names[commonest]!r} scores {majority:.3f}"
    )
    noise = 2 * math.sqrt(majority * (1 - majority) / len(golds))
    if job.accuracy - majority > max(noise, _LEAST_GAIN * (1 - majority)):
        return scores
    cures = [f"more labelled reviews than these {len(training.chosen):,}"]
    if not job.model.encoder:
        cures.insert(0, "a pretrained encoder (for English, --encoder FacebookAI/roberta-base)")
    if not job.recipe.ngrams:
        cures.insert(0, "the default recipe")
    if len(training.labels) > 2:
        cures.append("merging classes that are hard to tell apart")
    return f"{scores}\nthat is no clear gain. What would help: {'; '.join(cures)}"
