"""Spike-and-slab updates against their own products and convolutions, run alone."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Comparison, interleaved
from rbmkit import ConvSpikeSlabRBM, SpikeSlabRBM
from rbmkit.data.patches import Whitening, extract_patches, normalise_contrast
from rbmkit.datasets import load_cifar10


def _compare(work: str, model: Any, rows: np.ndarray, at_most: float) -> Comparison:
    learner = model.partial_fit(rows)._fitted.learner
    machine = learner.machine
    batch = next(model._rows(rows[: model.batch_size], machine).chunks())
    v = torch.cat((batch, learner.phase.chains))
    fields = machine.up(v)
    states = machine.sample_hidden(machine.up(learner.phase.chains), learner.stream)

    def products() -> None:
        for group, field, state in zip(machine.groups, fields, states, strict=True):
            for weights, statistic in zip((group.weights, group.phi), state, strict=True):
                group.coupling.up(v, weights, maybe_sparse=False)
                group.coupling.gradient(v, field.linear, maybe_sparse=False)
                group.coupling.down(statistic, weights)

    timings = interleaved({"ours": lambda: learner.update(batch, 1e-6), "alone": products})
    return Comparison(work, "its products alone", timings["ours"], timings["alone"], at_most)


def run(data: Path) -> list[Comparison]:
    images = load_cifar10(data).train[:5000]
    patches = normalise_contrast(extract_patches(images, 8, stride=8))
    whitened = Whitening.fit(patches).apply(patches)
    normalised = normalise_contrast(images[:500].reshape(500, -1)).reshape(500, 32, 32, 3)
    return [
        _compare("SpikeSlabRBM(256) update", SpikeSlabRBM(256, random_state=0), whitened, 2),
        _compare("ConvSpikeSlabRBM update", ConvSpikeSlabRBM(random_state=0), normalised, 1.5),
    ]
