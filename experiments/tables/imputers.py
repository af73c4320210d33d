"""Ways to fill gaps. Each takes (rows with gaps, seed, its settings)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import BayesianRidge, LogisticRegression

import rbmkit
from experiments.tables.data import Codes, one_hot


class Filled(NamedTuple):
    """Conditional means and likeliest labels, and the way to make n draws, if there is one."""

    best: pd.DataFrame
    draws: Callable[[int], list[pd.DataFrame]] | None = None


class ByKind(BaseEstimator):
    """Classifies labels and regresses numbers, as missForest does, from one-hot labels.

    On one-hot columns IterativeImputer learns each from the rest of its block, which is missing
    with it. It does not say which column it asks for, but only codes are whole numbers.
    """

    def __init__(self, classifier: Any, regressor: Any) -> None:
        self.classifier, self.regressor = classifier, regressor

    def fit(self, X: np.ndarray, y: np.ndarray) -> "ByKind":
        self.sizes_ = np.where((np.round(X) == X).all(0), X.max(0) + 1, 0).astype(int).tolist()
        is_label = (np.round(y) == y).all() and np.ptp(y) > 0
        self.model_ = clone(self.classifier if is_label else self.regressor)
        self.model_.fit(one_hot(X, self.sizes_), y)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model_.predict(one_hot(X, self.sizes_))


def _run(imputer: Any, gappy: pd.DataFrame) -> pd.DataFrame:
    codes = Codes(gappy)
    return codes.decode(imputer.fit_transform(codes.encode(gappy)))


def _chained(gappy: pd.DataFrame, estimator: Any, rounds: int) -> pd.DataFrame:
    chain = IterativeImputer(estimator, max_iter=rounds, initial_strategy="constant", fill_value=0)
    return _run(chain, gappy)


def mean(gappy: pd.DataFrame, seed: int) -> Filled:
    """Zero is a standardised number's mean, and the code of the commonest label."""
    return Filled(_run(SimpleImputer(strategy="constant", fill_value=0), gappy))


def iterative(gappy: pd.DataFrame, seed: int, rounds: int = 10) -> Filled:
    """``IterativeImputer``, with Bayesian ridge for numbers and logistic regression for labels."""

    def draws(n: int) -> list[pd.DataFrame]:
        imputers = (
            IterativeImputer(sample_posterior=True, max_iter=5, random_state=n * seed + at)
            for at in range(n)
        )
        return [_run(imputer, gappy) for imputer in imputers]

    estimator = ByKind(LogisticRegression(max_iter=300), BayesianRidge())
    return Filled(_chained(gappy, estimator, rounds), draws)


def extra_trees(
    gappy: pd.DataFrame, seed: int, leaf: int = 5, rounds: int = 3, features: float = 0.5
) -> Filled:
    forest = {
        "n_estimators": 50,
        "min_samples_leaf": leaf,
        "max_features": features,
        "random_state": seed,
    }
    estimator = ByKind(ExtraTreesClassifier(**forest), ExtraTreesRegressor(**forest))
    return Filled(_chained(gappy, estimator, rounds))


def miceforest(
    gappy: pd.DataFrame, seed: int, rounds: int = 3, min_data_in_leaf: int = 10, max_depth: int = 12
) -> Filled:
    """Without mean matching, which would add a draw's noise to each prediction."""
    from miceforest import ImputationKernel

    frame = gappy.astype(dict.fromkeys(Codes(gappy).labels, "category"))
    frame.columns = [f"x{at}" for at in range(frame.shape[1])]  # LightGBM refuses some names.
    kernel = ImputationKernel(frame, mean_match_candidates=0, random_state=seed)
    kernel.mice(rounds, num_threads=1, min_data_in_leaf=min_data_in_leaf, max_depth=max_depth)
    return Filled(kernel.complete_data().set_axis(gappy.columns, axis=1))


def ours(model: str, gappy: pd.DataFrame, seed: int, **settings: Any) -> Filled:
    fitted = getattr(rbmkit, model)(random_state=seed, **settings).fit(gappy)
    return Filled(fitted.impute(gappy, mean=True), lambda n: fitted.impute(gappy, n_draws=n))


BASELINES = {method.__name__: method for method in (mean, iterative, extra_trees, miceforest)}
