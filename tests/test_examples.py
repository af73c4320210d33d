from examples import sparse_autoencoder


def test_the_sparse_autoencoder_prints_a_row_for_each_activation(monkeypatch, capsys):
    for name, value in {"N_STEPS": 3, "LEARNING_RATES": (0.01,), "SEEDS": (0, 1)}.items():
        monkeypatch.setattr(sparse_autoencoder, name, value)
    sparse_autoencoder.main()
    shown = capsys.readouterr().out
    assert all(name in shown for name in sparse_autoencoder.ACTIVATIONS)
    assert "nan" not in shown
