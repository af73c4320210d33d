"""A new kind of unit, trained under a penalty of its own: ``python examples/new_unit.py``."""

import torch
from sklearn.datasets import load_digits

from rbmkit import core


class Ternary(core.Layer):
    """Units h of -1, 0 or 1, with the energy cost·h² - bias·h. A high cost makes them sparse."""

    def __init__(self, size):
        super().__init__(size)
        self.cost = torch.zeros(size)
        self.bias = self.linear_bias = torch.zeros(size)  # Naming it lets the trainer centre.

    def parameters(self):
        return {"cost": self.cost, "bias": self.bias}

    def energy(self, h):
        return h.square() @ self.cost - h @ self.bias

    def log_odds(self, inputs):
        """Of -1, 0 and 1, on the last axis."""
        drive = inputs["linear"] + self.bias
        return torch.stack([-drive - self.cost, torch.zeros_like(drive), drive - self.cost], -1)

    def log_partition(self, inputs):
        return self.log_odds(inputs).logsumexp(-1).sum(1)

    def sample(self, inputs, rng):
        below = self.log_odds(inputs).softmax(-1).cumsum(-1)[..., :2]
        draws = rng.uniform(*below.shape[:2])
        return (draws[..., None] > below).sum(-1).to(below) - 1


def overlap(machine):
    """The penalty: different units should look at different things."""
    weights = machine.parameters()["weights"]
    return 1e-3 * (weights.T @ weights).triu(1).square().sum()


def main(n_hidden=24, n_iter=60):
    pixels = torch.tensor(load_digits().data > 8, dtype=torch.float32)
    train, test = pixels[:1500], pixels[1500:]
    machine = core.Machine(
        layers={"visible": core.Bernoulli(64), "hidden": Ternary(n_hidden)},
        edges={"weights": core.Edge("visible", "hidden", torch.zeros(64, n_hidden))},
    )
    core.train(machine, train, penalty=overlap, n_iter=n_iter, gibbs_steps=2, random_state=0)

    log_z = core.log_partition(machine, train, n_steps=500)
    log_likelihood = -float(machine.free_energy(test).mean()) - log_z.value
    print(f"Held-out log-likelihood: {log_likelihood:.2f} ± {log_z.stderr:.2f} nats")
    return machine, log_z, log_likelihood


if __name__ == "__main__":
    main()
