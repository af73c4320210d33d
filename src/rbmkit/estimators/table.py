"""The RBM for tables."""

import copy
import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from rbmkit.data.cautions import MOST_TABLE_COLUMNS
from rbmkit.data.encoding import Encoding
from rbmkit.data.summary import Ranges
from rbmkit.data.survey import number_chunks
from rbmkit.data.table import as_table
from rbmkit.estimators.arguments import is_auto
from rbmkit.estimators.base import BaseRBM
from rbmkit.estimators.defaults import Defaults
from rbmkit.estimators.docstrings import with_parameters_of
from rbmkit.estimators.fitting import Design
from rbmkit.estimators.rbm import RBM
from rbmkit.training.settings import Settings

_UPDATES = 3_000


class TableDefaults(Defaults):
    """The rules for a few dozen columns of every sort, and rows that are often scarce."""

    def weight_decay(self) -> float:
        """The L1 penalty serves instead."""
        return 0.0

    def l1(self) -> float:
        """Most pairs of columns are unrelated and a few are closely so, which L1 suits.

        The power lies between a fixed prior's, 1, and that of a gradient's noise, 1/2.
        """
        return float(0.6 * max(self.n_rows, 100) ** -0.8)

    def n_iter(self) -> int:
        """Biases start exact, so there is less to learn than in an image."""
        return min(math.ceil(_UPDATES / self.n_batches), 1_000)

    def gibbs_steps(self) -> int:
        """Tight relations are held as residuals, so chains mix quickly."""
        return 2

    def settings(self, seed: int) -> Settings:
        resolved = replace(self, given=self.given | {"l1": self.value("l1")})
        return replace(Defaults.settings(resolved, seed), gap_sweeps=3)


@with_parameters_of(BaseRBM)
@dataclass(eq=False, repr=False)
class TableRBM(RBM):
    """An RBM for tables, whose numeric columns are binned: p(bin b | h) ∝ exp(a_b + T_b·Wh).

    Bins keep a column's bounds, skew, piles of zeros and precision. A column that others nearly
    determine is binned as its residual, so that the relation stays tight.

    Examples
    --------
    >>> model = TableRBM(random_state=0).fit(table)
    >>> filled, synthetic = model.impute(table), model.sample(1000)

    Parameters
    ----------
    n_components : the number N of hidden units h. ``"auto"`` grows with the columns.
    visible : as for ``RBM``, but ``"auto"`` bins every numeric column of more than two values.
    l1 : ``"auto"`` falls as the rows grow. It takes the place of ``weight_decay``.
    hidden, sparsity, center : as for ``RBM``.
    """

    _defaults = TableDefaults

    n_components: Any = "auto"
    _: KW_ONLY
    l1: Any = "auto"

    def _design(self, X: Any, sample_weight: Any) -> Design:
        table, sized = as_table(X), copy.copy(self)
        if is_auto(self.n_components):
            sized.n_components = 16 * int(np.clip(math.ceil(table.n_columns / 3), 3, 8))
        hidden = sized._hidden_blueprint()
        encoding = Encoding.fit(table, self.visible, weights=sample_weight, prefers_bins=True)
        return Design(table, encoding, hidden)


def suits(X: Any) -> bool:
    """Whether ``X`` is ratings, or a table with measurements, rather than pixels or sequences."""
    table = as_table(X)
    if table.has_sparse_gaps:
        return True
    if table.is_sparse or table.n_columns > MOST_TABLE_COLUMNS:
        return False
    numbers = np.flatnonzero(~table.is_text)
    ranges = Ranges(table.n_columns)
    for _, chunk in number_chunks(table, numbers):
        ranges.add(chunk, numbers)
    is_grey = not table.is_frame and not ((ranges.low < 0) | (ranges.high > 1)).any()
    return bool(ranges.has_third_value.any()) and not is_grey
