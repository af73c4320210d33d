"""A harmonium with real hidden units, each integrated out by quadrature of its energy."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from tests.oracles.harmonium import Oracle

KINDS = ("unit_gaussian", "relu", "drelu")
_REACH, _NODES = 24.0, 96


@dataclass(frozen=True)
class RealOracle(Oracle):
    """``states`` has the nodes, which all units share, and ``potentials`` [nodes, N] their U(h)."""

    potentials: Tensor | None = None

    @classmethod
    def of(cls, blueprint, raw, radius=None):
        binary, kind = Oracle.of(blueprint, raw), blueprint["hidden"][0]["kind"]
        # One rule for each sign, since a kink at zero would spoil a single one.
        nodes, weights = map(torch.tensor, np.polynomial.legendre.leggauss(_NODES))
        nodes, weights = (nodes + 1) * _REACH / 2, weights * _REACH / 2
        if kind != "relu":
            nodes, weights = torch.cat([nodes, -nodes]), weights.repeat(2)
        h = nodes[:, None].expand(-1, len(binary.b))
        variance = 1 + h.sign() * raw.get("hidden.skew", 0 * binary.b).tanh()
        potentials = h**2 / (2 * variance) + raw.get("hidden.kink", 0) * h.abs()
        kept = {field.name: getattr(binary, field.name) for field in fields(binary)}
        return cls(**kept | {"states": h, "log_psi": weights.log()}, potentials=potentials)

    def tempered(self, beta, a, precision, b):
        """Real units keep their own bias all the way to the base."""
        return super().tempered(beta, a, precision, self.b)

    def _log_terms(self, v):
        drive = (v @ self.weights + self.b)[:, None, :]
        return drive * self.states - self.potentials + self.log_psi[:, None]

    def free_energy(self, v):
        return self.visible_energy(v) - self._log_terms(v).logsumexp(1).sum(1)

    def hidden_means(self, v):
        means = (self._log_terms(v).softmax(1) * self.states).sum(1)
        return means, means
