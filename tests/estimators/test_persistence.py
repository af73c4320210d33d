from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans

import rbmkit
from rbmkit.estimators.persistence import Savable, from_state, load, to_state
from rbmkit.storage import model_file


class Toy(Savable, BaseEstimator):
    def __init__(self, option=None, device="cpu"):
        self.option = option
        self.device = device

    def fit(self, X):
        self.mean_, self.inner_ = np.mean(X, axis=0), Toy(device=self.device)
        return self

    def _fitted_state(self):
        return {"mean": self.mean_, "inner": to_state(self.inner_)}

    def _restore(self, state):
        self.mean_, self.inner_ = state["mean"], from_state(state["inner"])


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(rbmkit, "__all__", [*rbmkit.__all__, "Toy"])
    monkeypatch.setattr(rbmkit, "Toy", Toy, raising=False)
    return tmp_path / "toy.rbm"


@pytest.mark.parametrize(
    "option",
    [
        (1, (2.5, "a"), [None]),
        {3: "gaussian", "tuple": [1]},
        np.arange(3, dtype=np.float32),
        np.array(["a", None]),
        torch.float64,
        torch.device("cpu"),
        np.float32,
        np.dtype("float64"),
        Path("a/b"),
        [("first", Toy(option=(1, 2)))],
    ],
    ids=repr,
)
def test_arguments_come_back_as_they_were(path, option):
    Toy(option).save(path)
    loaded = load(path)
    assert repr(loaded.option) == repr(option)
    assert not hasattr(loaded, "mean_")


def test_scalars_become_plain_and_code_and_generators_become_none(path):
    Toy([np.int64(3), print, np.random.RandomState(0), torch.Generator()]).save(path)
    assert load(path).option == [3, None, None, None]


def test_the_device_is_overridden_at_every_depth(path):
    Toy([("a", Toy(device="cuda"))], device="cuda").fit([[1.0], [2.0]]).save(path)
    loaded = load(path)
    assert loaded.mean_.tolist() == [1.5]
    assert {loaded.device, loaded.inner_.device, loaded.option[0][1].device} == {"cpu"}
    with pytest.raises(ValueError, match="no such device"):
        load(path, device="abacus")


def test_foreign_estimators_and_subclasses_are_refused_at_save(path):
    for estimator in (Toy(KMeans()), type("Toy", (Toy,), {})(), Toy({1, 2})):
        with pytest.raises(TypeError, match="Cannot save"):
            estimator.save(path)
    assert not path.exists()


@pytest.mark.parametrize(
    "change",
    [
        {"class": "collections.OrderedDict"},
        {"class": "load"},
        {"class": 3},
        {"arguments": {"unknown": 1}},
        {"arguments": {"option": {"mystery": 1}}},
        {"arguments": None},
        {"fitted": {}},
        {"fitted": 5},
    ],
)
def test_a_well_formed_file_of_nonsense_is_one_clear_error(path, change):
    model_file.write(path, to_state(Toy()) | change)
    with pytest.raises(ValueError, match=r"toy\.rbm does not hold a model"):
        load(path)
