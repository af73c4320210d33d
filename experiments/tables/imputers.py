"""Ways to fill gaps. Each takes (rows with gaps, seed, its settings)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import BayesianRidge, LogisticRegression

import rbmkit
from experiments.imputation import ByKind, OnOneHot
from experiments.tables.data import Codes


class Filled(NamedTuple):
    """Conditional means and likeliest labels, and the way to make n draws, if there is one."""

    best: pd.DataFrame
    draws: Callable[[int], list[pd.DataFrame]] | None = None


def _run(imputer: Any, gappy: pd.DataFrame) -> pd.DataFrame:
    codes = Codes(gappy)
    return codes.decode(imputer.fit_transform(codes.encode(gappy)))


def _chained(gappy: pd.DataFrame, estimator: Any, rounds: int) -> pd.DataFrame:
    # Zero is a standardised number's mean, and the code of the commonest label.
    chain = IterativeImputer(estimator, max_iter=rounds, initial_strategy="constant", fill_value=0)
    return _run(chain, gappy)


def mean(gappy: pd.DataFrame, seed: int) -> Filled:
    codes = Codes(gappy)
    values = codes.encode(gappy)
    return Filled(
        codes.decode(OnOneHot(SimpleImputer(), codes.sizes).fit(values).transform(values))
    )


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


BASELINES = {own.__name__: own for own in (mean, iterative, extra_trees, miceforest)}
