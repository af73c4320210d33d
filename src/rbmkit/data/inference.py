"""Decide from the data what kind of unit each column gets, and on what scale."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rbmkit.data import cells
from rbmkit.data.cells import Array, Origin, column_title
from rbmkit.data.columns import BERNOULLI, CATEGORICAL, GAUSSIAN, KINDS, Columns
from rbmkit.data.labels import collect_labels, declared_categories, plain_label
from rbmkit.data.summary import Moments, Ranges
from rbmkit.data.table import Table
from rbmkit.exceptions import DataWarning

_AUTO = len(KINDS)
_MANY_LABELS = 25  # More than an alphabet of amino acids.
# Numbers that all lie below the faintest 8-bit grey are small measurements, not a black image.
_FAINTEST_GREY = 1 / 256


def infer_columns(table: Table, visible: Any, weights: Array | None, scale_groups: Any) -> Columns:
    asked = _asked_kinds(table, visible)
    is_labelled = (asked == CATEGORICAL) | (table.is_text & (asked != GAUSSIAN))
    ranges = Ranges(table.n_columns)
    numeric = np.flatnonzero(~is_labelled)
    for _, chunk in _number_chunks(table, numeric):
        ranges.add(chunk, numeric)

    columns = Columns.binary(table.names, list(table.dtypes))
    # The columns of an array are alike and are typed together, unless text stands beside numbers.
    is_mixed = table.is_frame or bool(table.is_text.any() and not table.is_text.all())
    _type_labels(columns, table, asked, np.flatnonzero(is_labelled), is_mixed)
    columns.kind[asked == GAUSSIAN] = GAUSSIAN
    for request in (BERNOULLI, _AUTO):
        chosen = np.flatnonzero((asked == request) & ~is_labelled)
        is_alike = len(chosen) == len(asked) or not is_mixed
        if is_alike and _type_together(columns, ranges, chosen, request):
            continue
        if is_mixed or request == BERNOULLI:
            _type_apart(columns, ranges, chosen, request)
        else:
            columns.kind[chosen] = GAUSSIAN

    is_gaussian = columns.kind == GAUSSIAN
    columns.is_nonnegative = is_gaussian & (ranges.low >= 0)
    columns.is_whole = is_gaussian & ~ranges.has_fraction & ~np.isnan(ranges.low)
    _standardise(columns, table, ranges, weights, scale_groups)
    _scale_pairs(columns, table, ranges)
    return columns


def _asked_kinds(table: Table, visible: Any) -> Array:
    choices = (*KINDS, "auto")
    if isinstance(visible, str) and visible in choices:
        return np.full(table.n_columns, choices.index(visible))
    if not isinstance(visible, Mapping):
        raise ValueError(
            'visible must be "auto", "bernoulli", "gaussian", "categorical" or a dict from column '
            f"to one of these, not {visible!r}."
        )
    asked = np.full(table.n_columns, _AUTO)
    position_of: dict[Any, int] = {i: i for i in range(table.n_columns)}
    position_of |= {name: i for i, name in enumerate(table.names or [])}
    for key, kind in visible.items():
        if key not in position_of:
            known = cells.listing(table.names or range(table.n_columns))
            raise ValueError(f"visible names column {key!r}, but the columns of X are {known}.")
        if kind not in choices:
            raise ValueError(
                f'visible[{key!r}] must be "bernoulli", "gaussian" or "categorical", not {kind!r}.'
            )
        asked[position_of[key]] = choices.index(kind)
    return asked


def _number_chunks(table: Table, chosen: Array) -> Iterator[tuple[slice, Any]]:
    for span in table.spans() if len(chosen) else ():
        yield span, cells.as_numbers(table.take(span), chosen, Origin(table.names, span))


def _type_labels(
    columns: Columns, table: Table, asked: Array, chosen: Array, is_mixed: bool
) -> None:
    for column, labels in collect_labels(table, chosen).items():
        if asked[column] == BERNOULLI and len(labels) != 2:
            raise ValueError(
                f"A Bernoulli unit needs two labels, but {column_title(table.names, column)} has "
                f'{len(labels)}. Use visible="categorical" for it.'
            )
        if asked[column] == _AUTO and len(labels) > max(_MANY_LABELS, 0.9 * table.n_rows):
            warnings.warn(
                f"Nearly every row has its own value in {column_title(table.names, column)}, as "
                "with an identifier or a date. Drop it: a model can only memorise it.",
                DataWarning,
                stacklevel=2,
            )
        is_pair = asked[column] == _AUTO and is_mixed and len(labels) == 2
        columns.kind[column] = BERNOULLI if is_pair or asked[column] == BERNOULLI else CATEGORICAL
        columns.labels[column] = labels or [None]  # With no label to give, gaps stay gaps.
        if table.dtypes[column] == "category":
            is_ordered = bool(table.data.iloc[:, column].cat.ordered)
            columns.categories[column] = declared_categories(table, column), is_ordered


def _type_together(columns: Columns, ranges: Ranges, chosen: Array, request: int) -> bool:
    """Make all of ``chosen`` Bernoulli if they are grey levels or share two values."""
    ends = np.unique([ranges.low[chosen], ranges.high[chosen]])
    ends = ends[~np.isnan(ends)]
    if not len(ends):
        return True
    is_faint = request == _AUTO and 0 < ends[-1] < _FAINTEST_GREY
    if ends[0] >= 0 and ends[-1] <= 1 and not is_faint:
        is_float = np.array(["float" in dtype.lower() for dtype in columns.dtypes])
        has_fraction = ranges.has_fraction[chosen]
        columns.is_grey[chosen] = has_fraction | (is_float[chosen] & has_fraction.any())
        return True
    varies = (ranges.low[chosen] < ranges.high[chosen]).any()
    if len(ends) != 2 or ranges.has_third_value[chosen].any():
        return False
    if columns.names is not None and request == _AUTO and not varies:
        return False
    labels = [plain_label(end) for end in ends]
    columns.labels |= {column: labels.copy() for column in chosen.tolist()}
    return True


def _type_apart(columns: Columns, ranges: Ranges, chosen: Array, request: int) -> None:
    low, high, has_fraction = ranges.low[chosen], ranges.high[chosen], ranges.has_fraction[chosen]
    is_inside = ~((low < 0) | (high > 1))
    is_unit = is_inside if request == BERNOULLI else is_inside & ~has_fraction & ~np.isnan(low)
    is_pair = ~is_unit & (low < high) & ~ranges.has_third_value[chosen]
    columns.is_grey[chosen] = is_unit & has_fraction
    for column in chosen[is_pair].tolist():
        columns.labels[column] = [plain_label(ranges.low[column]), plain_label(ranges.high[column])]
    rest = chosen[~is_unit & ~is_pair]
    if request == BERNOULLI and len(rest):
        raise ValueError(
            "Bernoulli units need values in [0, 1] or just two different values, but "
            f"{column_title(columns.names, rest[0])} runs from {ranges.low[rest[0]]:g} to "
            f'{ranges.high[rest[0]]:g}. Scale it to [0, 1], or use visible="gaussian".'
        )
    columns.kind[rest] = GAUSSIAN


def _scale_pairs(columns: Columns, table: Table, ranges: Ranges) -> None:
    is_rounded = np.maximum(-ranges.low, ranges.high) > cells.MAX_EXACT_INTEGER
    exact = collect_labels(table, np.flatnonzero(is_rounded & (columns.kind == BERNOULLI)))
    columns.labels |= {column: labels for column, labels in exact.items() if len(labels) == 2}
    for column, labels in columns.labels.items():
        if columns.is_number_pair(column):
            low, high = np.array(labels, np.float64)
            columns.shift[column], columns.scale[column] = low, (high - low) or 1.0


def _standardise(
    columns: Columns, table: Table, ranges: Ranges, weights: Array | None, scale_groups: Any
) -> None:
    chosen = np.flatnonzero(columns.kind == GAUSSIAN)
    moments = Moments(len(chosen))
    with np.errstate(over="ignore", invalid="ignore"):
        for span, chunk in _number_chunks(table, chosen):
            moments.add(chunk, None if weights is None else weights[span])
    is_constant = ranges.low[chosen] == ranges.high[chosen]
    mean, variance = np.where(is_constant, ranges.low[chosen], moments.mean), moments.variance
    # Weights of zero can leave a column constant but for rounding.
    variance[is_constant | (np.sqrt(variance) <= np.spacing(np.abs(mean)) / 4)] = 0
    if not np.isfinite(variance).all():
        title = column_title(table.names, chosen[np.isfinite(variance).argmin()])
        raise ValueError(f"The numbers in {title} are too large to square. Scale them down.")
    if scale_groups is not None:
        if np.shape(scale_groups) != (table.n_columns,):
            raise ValueError(f"scale_groups needs one int for each of {table.n_columns} columns.")
        groups = np.unique(np.asarray(scale_groups)[chosen], return_inverse=True)[1]
        observed = np.maximum(np.bincount(groups, moments.weight > 0), 1)
        variance = (np.bincount(groups, variance) / observed)[groups]
    columns.shift[chosen] = mean
    columns.scale[chosen] = np.where(variance > 0, np.sqrt(variance), 1.0)
