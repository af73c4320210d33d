"""The shape in which data sets with a published split are returned."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False, kw_only=True)
class Splits:
    """Examples along the first axis, and int64 labels from 0. Absent parts are ``None``.

    ``regenerated`` marks a look-alike made from a recipe, whose scores are not comparable
    with published ones.
    """

    train: NDArray[Any]
    test: NDArray[Any]
    validation: NDArray[Any] | None = None
    train_labels: NDArray[Any] | None = None
    test_labels: NDArray[Any] | None = None
    validation_labels: NDArray[Any] | None = None
    regenerated: bool = False
