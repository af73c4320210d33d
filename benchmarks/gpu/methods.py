"""Every method of every model on a device, beside the same model on the CPU."""

import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone

import rbmkit
from rbmkit import cardinality
from rbmkit.estimators.base import BaseRBM
from rbmkit.kernels import replay

_NOISE = np.random.default_rng(0).normal(size=(96, 6, 6, 1))
_REAL = _NOISE[:, 0, :, 0] + _NOISE[:, 1, :1, 0]
_BITS = (_REAL > 0).astype(np.int8)
_LETTERS = pd.DataFrame(np.array([*"ACDE"])[np.digitize(_REAL, [-1, 0, 1])]).add_prefix("site")
_TABLE = pd.DataFrame({"size": _REAL[:, 0], "flag": _BITS[:, 1], "site": _LETTERS["site2"]})
_FIT = {"n_iter": 1, "batch_size": 12, "n_chains": 12, "random_state": 0}


def _with_gaps(X: Any) -> Any:
    gaps = np.random.default_rng(1).random(X.shape) < 0.1
    return X.mask(gaps) if isinstance(X, pd.DataFrame) else np.where(gaps, np.nan, X)


def _machines() -> dict[str, tuple[Any, Any]]:
    return {
        "RBM": (rbmkit.RBM(6), _BITS),
        "RBM, mixed columns with gaps": (rbmkit.RBM(6), _with_gaps(_TABLE)),
        "RBM, tempering": (rbmkit.RBM(6, algorithm="pt"), _BITS),
        "RBM, dReLU units": (rbmkit.RBM(6, hidden="drelu"), _LETTERS),
        "TableRBM": (rbmkit.TableRBM(6), _with_gaps(_TABLE)),
        "CardinalityRBM": (rbmkit.CardinalityRBM(6, k=2), _BITS),
        "SpikeSlabRBM": (rbmkit.SpikeSlabRBM(6), _REAL),
        "SpikeSlabRBM, tied Φ": (rbmkit.SpikeSlabRBM(6, constraint="phi_l1"), _REAL),
        "SpikeSlabRBM, bounded eigenvalues": (rbmkit.SpikeSlabRBM(6, constraint="lambda"), _REAL),
        "ConvSpikeSlabRBM": (rbmkit.ConvSpikeSlabRBM(2, filter_size=3, n_global=2), _NOISE),
        "DeepBoltzmannMachine": (rbmkit.DeepBoltzmannMachine((6, 4)), _BITS),
    }


# Methods that must give the CPU's numbers, and those whose chains may part ways by rounding.
_EXACT: dict[str, Callable[[Any, Any], Any]] = {
    "transform": lambda model, X: model.transform(X),
    "transform_tensor": lambda model, X: model.transform_tensor(X).cpu(),
    "inverse_transform": lambda model, X: model.inverse_transform(model.transform(X)),
    "free_energy": lambda model, X: model.free_energy(X),
}
_DRAWN: dict[str, Callable[[Any, Any], Any]] = {
    "sample": lambda model, X: model.sample(20, n_steps=40, random_state=0),
    "sample, tempered": lambda model, X: model.sample(4, method="tempering", n_steps=30),
    "gibbs": lambda model, X: model.gibbs(X, 30, random_state=0),
    "sample_hidden": lambda model, X: model.sample_hidden(X, random_state=0),
    "impute": lambda model, X: model.impute(_with_gaps(X), n_steps=30),
    "impute, drawn": lambda model, X: model.impute(_with_gaps(X), n_draws=1, n_steps=30)[0],
    "log_partition": lambda model, X: (
        model.log_partition(method="ais", n_chains=16, n_steps=50).value
    ),
    "score_samples": lambda model, X: model.score_samples(X),
    "score_samples, with gaps": lambda model, X: model.score_samples(_with_gaps(X)),
    "transform, with gaps": lambda model, X: model.transform(_with_gaps(X)),
    "score": lambda model, X: model.score(X),
    "partial_fit": lambda model, X: model.partial_fit(X).components_,
}


def _numbers(result: Any) -> np.ndarray:
    """The numbers in a result, flat."""
    frame = result if isinstance(result, pd.DataFrame) else pd.DataFrame(np.ravel(result))
    return frame.select_dtypes(["number", "bool"]).to_numpy(float).ravel()


def _on_the_cpu(model: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.rbm"))
        return rbmkit.load(Path(folder, "model.rbm"), device="cpu")


def _assert_close(name: str, ours: Any, expected: Any) -> None:
    np.testing.assert_allclose(_numbers(ours), _numbers(expected), 5e-3, 5e-3, False, name)


def _check_machine(model: BaseRBM, X: Any, device: str) -> None:
    model.set_params(device=device, **_FIT).fit(X)
    if model.machine_.like.is_cuda:
        with mock.patch.dict(os.environ, RBMKIT_CUDA_GRAPHS="0"):
            eager = clone(model).fit(X)
        torch.testing.assert_close(model.machine_.parameters(), eager.machine_.parameters())
    assert model.transform_tensor(X).device == torch.device(device)
    reference, rows = _on_the_cpu(model), (X.dropna() if isinstance(X, pd.DataFrame) else X)[:12]
    for name, call in _EXACT.items():
        _assert_close(name, call(model, rows), call(reference, rows))
    if "gaussian" not in model.visible_ and not model.machine_.is_deep:
        _assert_close("pseudo_likelihood", *(m.pseudo_likelihood(rows) for m in (model, reference)))
    for name, call in _DRAWN.items():
        assert np.isfinite(_numbers(call(model, rows))).all(), name


def _check_table(device: str) -> None:
    model = rbmkit.TableRBM(6, device=device, **_FIT).fit(_TABLE, X_val=_TABLE)
    reference = _on_the_cpu(model)
    _assert_close("conditional", *(m.conditional(_TABLE, "site") for m in (model, reference)))
    assert model.topics(2) == reference.topics(2)
    assert (model.sample(5, given={"site": "C"}, n_steps=30)["site"] == "C").all()
    model.sample(5, beta=2.0, hidden={0: 1}, n_steps=30)


def _check_wrapper(model: Any, X: Any, y: Any) -> None:
    reference = _on_the_cpu(model.fit(X, y))
    for name in ("transform", "predict_proba", "predict"):
        if hasattr(model, name):
            _assert_close(name, getattr(model, name)(X), getattr(reference, name)(X))


def _check_cardinality(device: str, dtype: torch.dtype, tolerance: float) -> None:
    logits, vector = torch.randn(2, 4, 40_000, generator=torch.Generator().manual_seed(0)).to(dtype)
    results = []
    for x in (logits.to(device, copy=True), logits.double()):
        marginals = cardinality.marginals(x.requires_grad_(), 64)
        gradient = torch.autograd.grad(marginals, x, vector.to(x))
        results.append([marginals, *gradient, cardinality.log_partition(x, 64)])
    options = {"check_device": False, "check_dtype": False}
    torch.testing.assert_close(*results, atol=1e-5, rtol=tolerance, **options)
    assert (
        cardinality.sample(logits.to(device), 64, min_count=64).float().sum(1).tolist() == [64] * 4
    )


def _check_capture(device: str) -> None:
    """The comparisons with eager fits would also pass if nothing were ever captured."""
    recorder = replay.recorder_for(torch.device(device))
    for model, X in (_machines()[name] for name in ("RBM", "CardinalityRBM", "SpikeSlabRBM")):
        with mock.patch.object(recorder, "capture", wraps=recorder.capture) as capture:
            model.set_params(device=device, **_FIT).fit(X)
        assert capture.called, model


def checks(device: str) -> Iterator[tuple[str, Callable[[], None]]]:
    for title, (model, X) in _machines().items():
        yield title, partial(_check_machine, model, X, device)
    yield "TableRBM, given values", partial(_check_table, device)
    layer, tuning = rbmkit.RBM(6, device=device, **_FIT), {"n_iter": 3, "random_state": 0}
    for model, X, y in [
        (
            rbmkit.PatchFeatures(rbmkit.SpikeSlabRBM(6, device=device, n_iter=1), patch_size=3),
            _NOISE,
            None,
        ),
        (
            rbmkit.DeepBeliefClassifier([("first", layer), ("second", layer)], **tuning),
            _BITS,
            _BITS[:, 0],
        ),
        (rbmkit.DeepBeliefRegressor([("first", layer)], **tuning), _BITS, _REAL[:, 0]),
        (rbmkit.RBMImputer(layer), _with_gaps(_BITS), None),
    ]:
        yield type(model).__name__, partial(_check_wrapper, model, X, y)
    for dtype, tolerance in ((torch.float32, 1e-4), (torch.bfloat16, 2e-2)):
        yield (
            f"Cardinality, wide rows, {dtype}",
            partial(_check_cardinality, device, dtype, tolerance),
        )
    if torch.device(device).type == "cuda":
        yield "Updates are captured", partial(_check_capture, device)
