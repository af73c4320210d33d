import itertools

import torch

from examples import new_unit, sparse_autoencoder


def test_the_sparse_autoencoder_prints_a_row_for_each_activation(monkeypatch, capsys):
    for name, value in {"N_STEPS": 3, "LEARNING_RATES": (0.01,), "SEEDS": (0, 1)}.items():
        monkeypatch.setattr(sparse_autoencoder, name, value)
    sparse_autoencoder.main()
    shown = capsys.readouterr().out
    assert all(name in shown for name in sparse_autoencoder.ACTIVATIONS)
    assert "nan" not in shown


def test_the_new_unit_learns_and_its_log_z_is_the_sum_over_its_states(capsys):
    machine, log_z, log_likelihood = new_unit.main(n_hidden=6, n_iter=20)
    named = {name: p.double() for name, p in machine.parameters().items()}
    h = torch.tensor(list(itertools.product([-1, 0, 1], repeat=6))).double()
    pixels = torch.nn.functional.softplus(h @ named["weights"].T + named["visible.bias"]).sum(1)
    exact = (pixels + h @ named["hidden.bias"] - h**2 @ named["hidden.cost"]).logsumexp(0)
    assert abs(log_z.value - exact) < 5 * log_z.stderr < 0.3
    assert log_likelihood > -23  # Independent pixels give -24.6.
    assert f"{log_likelihood:.2f}" in capsys.readouterr().out
