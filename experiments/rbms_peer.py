"""Train a binary RBM with the ``rbms`` package for a number of CPU seconds.

The steps are those of its own training loop, which counts updates and cannot stop on a clock.
"""

import time

import numpy as np
import torch
from rbms.bernoulli_bernoulli.classes import BBRBM
from rbms.dataset.dataset_class import RBMDataset
from rbms.optim import setup_optim
from rbms.pre_grad import L2Regularization
from rbms.sampler import PCD

_UNTIMED_UPDATES = 5  # They compile its kernels.


def train(rows: np.ndarray, seconds: float, settings: dict, seed: int) -> dict[str, np.ndarray]:
    torch.manual_seed(seed)
    ones = np.ones(len(rows))
    dataset = RBMDataset(rows, ones, ones, ones, "rows", "bernoulli", device="cpu")
    model = BBRBM.init_parameters(settings["num_hiddens"], dataset, "cpu", torch.float32)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    sampler = PCD(model, model.init_chains(settings["batch_size"]), settings["gibbs_steps"])
    fixed = {"max_lr": 10, "scale_lr": False, "mult_optim": False}
    [optimizer] = setup_optim(settings["optim"], settings | fixed, model)
    penalty = L2Regularization([optimizer], settings["L2"])
    n_updates, start = 0, time.process_time()
    while n_updates <= _UNTIMED_UPDATES or time.process_time() - start < seconds:
        if n_updates == _UNTIMED_UPDATES:
            start = time.process_time()
        batch = dataset.batch(settings["batch_size"])
        optimizer.zero_grad(set_to_none=False)
        data = model.init_chains(len(batch["data"]), batch["weights"], batch["data"])
        model.compute_gradient(data, sampler.get_conf_grad(batch["data"]), centered=True)
        penalty(None)
        optimizer.step()
        n_updates += 1
    chains = sampler.chains["visible"].numpy()
    return model.named_parameters() | {"chains": chains, "n_updates": np.array(n_updates)}
