"""A run that a release saved goes on as that release would have. Never rewrite a released folder.

``python -m tests.test_resumed_runs`` writes the folder for a new format version.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import rbmkit
from rbmkit.storage.model_file import FORMAT_VERSION
from tests.estimators.examples import MODELS, TINY, birds, bits, reals, with_gaps
from tests.test_saved_models import FIXTURES, inputs

pytestmark = pytest.mark.filterwarnings("ignore::rbmkit.exceptions.RBMWarning")

IMAGES = (np.arange(4 * 6 * 6 * 3).reshape(4, 6, 6, 3) ** 2 % 251).astype(np.uint8)
STOPPING = {"early_stopping": True, "patience": 1, "learning_rate": 0.3, "n_iter": 8}
RUNS = {
    "binary": (MODELS["rbm"](gibbs_steps=2, sparsity=0.2), bits(40)),
    "gaps": (MODELS["rbm"](), with_gaps(birds(40))),
    "tempered": (MODELS["rbm"](algorithm="pt", n_temperatures=3), birds(40)),
    "early-stopping": (MODELS["rbm"](**STOPPING), bits(60, noise=0.3)),
    "cardinality": (MODELS["cardinality"](algorithm="cd"), bits(41)),
    "potential": (MODELS["cardinality"](fit_potential=True, optimizer="sgd"), bits(40)),
    "ball": (MODELS["spike-slab"](), reals(40)),
    "tied": (MODELS["spike-slab"](constraint="mixed", k=3), reals(40)),
    "convolutional": (MODELS["convolutional"](constraint="phi_l1"), reals(40)),
    "patches": (rbmkit.PatchFeatures(MODELS["spike-slab"](), patch_size=2, random_state=0), IMAGES),
    # From format 2 on.
    "table": (rbmkit.TableRBM(4, **TINY), with_gaps(birds(40))),
    "trajectory": (MODELS["rbm"](algorithm="ptt", dtype="float64"), bits(40)),
    "drelu": (MODELS["rbm"](hidden="drelu", l1_squared=0.1), bits(40)),
    "deep": (rbmkit.DeepBoltzmannMachine((4, 3), **TINY), bits(40)),
    "pooled": (MODELS["spike-slab"](n_slabs=2), reals(40)),
    "sphere": (MODELS["convolutional"](whiten=0.3, sphere=True), reals(40)),
}
ATTRIBUTES = [
    *("components_", "intercept_visible_", "intercept_hidden_", "variance_", "log_potential_"),
    *("mu_", "alpha_", "phi_", "global_components_"),
]


def parameters(model):
    model = getattr(model, "estimator_", model)
    return {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}


def resumed(name, path):
    model, X = RUNS[name]
    return parameters(clone(model).fit(X, checkpoint=path, resume=True))


def continued(path):
    """What a saved RBM, or the one inside another class, gives before and after more updates."""
    model, X = rbmkit.load(path), inputs(path.parent, path.stem)
    if hasattr(model, "layers_"):
        model = next(iter(model.layers_.values()))
    if hasattr(model, "whitening_"):
        X = reals(4)
    model = getattr(model, "estimator_", model)
    found = {f"saved.{name}": value for name, value in parameters(model).items()}
    found["hidden"] = model.sample_hidden(X, random_state=0)
    found["log_z"] = model.log_partition(method="ais", n_chains=8, n_steps=8).forward
    # What "auto" chooses may change between releases.
    chosen = ("learning_rate", "weight_decay", "sparsity")
    model.set_params(**{name: getattr(model, f"{name}_") for name in chosen})
    return found | parameters(model.partial_fit(X).partial_fit(X))


def assert_as_recorded(found, path):
    with np.load(path) as expected:
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name], 1e-3, 1e-4, err_msg=name)


def name_of(path):
    return str(path.relative_to(FIXTURES).with_suffix(""))


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/runs/*.rbm")), ids=name_of)
def test_a_checkpoint_resumes_to_the_recorded_parameters(path, tmp_path):
    copy = Path(shutil.copy(path, tmp_path))
    assert_as_recorded(resumed(path.stem, copy), path.with_suffix(".npz"))


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/*.rbm")), ids=name_of)
def test_a_saved_model_takes_the_recorded_updates(path):
    assert_as_recorded(continued(path), path.parent / "continued" / f"{path.stem}.npz")


if __name__ == "__main__":
    folder = FIXTURES / f"format-{FORMAT_VERSION}"
    for part in ("runs", "continued"):
        (folder / part).mkdir()
    for path in folder.glob("*.rbm"):
        np.savez(folder / "continued" / f"{path.stem}.npz", **continued(path))
    for name, (model, X) in RUNS.items():
        path, stopped = folder / "runs" / f"{name}.rbm", clone(model)
        getattr(stopped, "estimator", stopped).set_params(callback=lambda rbm: True)
        stopped.fit(X, checkpoint=path)
        copy = Path(shutil.copy(path, folder / "runs" / "copy"))
        np.savez(path.with_suffix(".npz"), **resumed(name, copy))
        copy.unlink()
