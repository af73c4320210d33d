"""What the command line needs of an estimator, beyond its public attributes."""

from typing import Any

from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from rbmkit.data.encoding import Encoding


def is_fitted(model: Any) -> bool:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def inner_models(model: Any) -> dict[str, Any]:
    """The fitted models inside one that wraps others, by name."""
    if hasattr(model, "estimator_"):
        return {"estimator": model.estimator_}
    return dict(getattr(model, "layers_", ()))


def first_rbm(model: Any) -> Any:
    """The RBM that meets the data."""
    return next(map(first_rbm, inner_models(model).values()), model)


def encoding_of(model: Any) -> Encoding:
    encoding: Encoding = first_rbm(model)._fitted.encoding
    return encoding


def planned_encoding(rbm: Any, X: Any, sample_weight: Any) -> Encoding:
    """How ``fit`` would take the columns."""
    encoding: Encoding = rbm._design(X, sample_weight).encoding
    return encoding


def has_diverged(model: Any) -> bool:
    return bool(first_rbm(model)._fitted.progress.has_diverged)


def typical_row(rbm: Any) -> Any:
    """One row in the form that ``sample`` gives, at no cost."""
    return rbm._decode(rbm._fitted.moments.mean[None], snap=True)


def check_rows(rbm: Any, X: Any) -> None:
    """Raise now for any cell that the model cannot take."""
    rbm._rows(X, rbm.machine_).moments()


def flat_rows(rbm: Any, X: Any) -> Any:
    """``X`` with one row for each example, even if they are images."""
    return rbm._flat(X, rbm.machine_)
