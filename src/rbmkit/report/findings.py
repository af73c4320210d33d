"""The report's numbers, and the faults that they show."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from rbmkit.estimators.fitted import Array
from rbmkit.plot.evidence import Evidence
from rbmkit.training.health import dead_units

Facts = dict[str, str]

_GREY_LEVELS = (
    "The data has grey levels in Bernoulli columns, and those have no probability: the scores "
    'below are not log-likelihoods. Threshold the data, or fit with visible="gaussian".'
)
_NEAR = 0.05  # The share of rows that sets what counts as unusually near.


def _mean_and_error(values: Array) -> tuple[float, float]:
    error = values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.inf
    return float(values.mean()), float(error)


def _estimate(values: Array, other_error: float = 0.0) -> str:
    mean, error = _mean_and_error(values)
    return f"{mean:,.2f}" + f" ± {math.hypot(error, other_error):,.2f}" * math.isfinite(error)


def _figure(value: float, spec: str) -> str:
    return format(value, spec) if math.isfinite(value) else "not defined"


def headlines(evidence: Evidence) -> Facts:
    own, baseline = evidence.likelihoods
    quantity = "score" if evidence.has_grey_levels else "log-likelihood"
    on = float(evidence.activity.sum(1).mean())
    return {
        f"{quantity}, nats a row": f"{own.mean():,.2f}",
        "with independent columns": f"{baseline.mean():,.2f}",
        f"units on in a row, of {evidence.machine.n_hidden:,}": f"{on:,.1f}",
        "r of pair correlations": _figure(evidence.correlations.correlation(), ".2f"),
    }


def likelihood(evidence: Evidence) -> Facts:
    (own, baseline), log_z = evidence.likelihoods, evidence.model.log_partition()
    how = "exact"
    if log_z.method != "exact":
        how = f"annealed: {log_z.forward:,.2f} up, {log_z.reverse:,.2f} down"
    return {
        "Model": _estimate(own, log_z.stderr),
        "Independent columns": _estimate(baseline),
        "Gain": _estimate(own - baseline, log_z.stderr),
        "log Z": f"{log_z.value:,.2f} ({how})",
        "Rows scored": f"{len(own):,} of {len(evidence.rows):,}",
    }


def sparsity(evidence: Evidence) -> Facts:
    lifetime = evidence.activity.mean(0)
    return {
        "Mean activity": f"{float(lifetime.mean()):.3f}",
        "Dead units": f"{int(dead_units(lifetime, evidence.model.sparsity_).sum()):,}",
        "Rows measured": f"{len(evidence.activity):,}",
    }


def copying(evidence: Evidence) -> Facts:
    rows, samples = evidence.distances
    if not len(rows):
        return {}
    return {
        "Median from a row": f"{np.median(rows):,.3g}",
        "Median from a sample": f"{np.median(samples):,.3g}",
        "Rows that repeat another": f"{np.mean(rows < 1e-3):.1%}",
        "Samples that repeat a row": f"{np.mean(samples < 1e-3):.1%}",
        "Rows searched": f"{evidence.n_searched:,} of {len(evidence.rows):,}",
    }


def summary(evidence: Evidence) -> str:
    kinds = Counter(evidence.encoding.kinds)
    columns = ", ".join(f"{n:,} {kind.capitalize()}" for kind, n in kinds.items())
    gaps = evidence.data.isnan().numpy()[:, np.unique(evidence.encoding.unit_column, True)[1]]
    return (
        f"{type(evidence.model).__name__} with {evidence.machine.n_hidden:,} hidden units, after "
        f"{evidence.model.n_iter_:,} epochs. Rows: {len(evidence.rows):,}. Columns: {columns}."
        + f" Missing cells: {gaps.mean():.1%}."
        * bool(gaps.any())
    )


def faults(evidence: Evidence) -> Iterator[str]:
    """What these measurements show, beyond the warnings of training and sampling."""
    own, baseline = evidence.likelihoods
    gain, error = _mean_and_error(own - baseline)
    if evidence.has_grey_levels:
        yield _GREY_LEVELS
    elif gain < -2 * error:
        yield (
            f"These rows are {-gain:,.2f} nats less likely under the model than under independent "
            "columns. If they are training rows, train for longer or lower learning_rate; if "
            "not, raise weight_decay or set early_stopping=True."
        )
    rows, samples = evidence.distances
    if len(rows) >= 1 / _NEAR:
        near = np.quantile(rows, _NEAR) + 1e-3
        expected, found = np.mean(rows <= near), np.mean(samples <= near)
        if found - expected > max(0.1, 4 * math.sqrt(expected / len(rows))):
            yield (
                f"The model copies its data: {found:.0%} of the samples lie as near to a row as "
                f"only {expected:.0%} of the rows do to another. Raise weight_decay, or use fewer "
                "units or epochs."
            )
