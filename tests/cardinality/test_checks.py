import numpy as np
import pytest
import torch

from rbmkit.cardinality import count_distribution, log_partition, marginals, sample

X = torch.zeros(2, 3)
INF, NAN = torch.inf, torch.nan


@pytest.mark.parametrize("function", [marginals, log_partition, count_distribution, sample])
@pytest.mark.parametrize(
    ("logits", "options", "error", "message"),
    [
        (np.zeros(3), {}, TypeError, "torch tensor, not ndarray"),
        (X.long(), {}, TypeError, "floating point"),
        (torch.tensor(1.0), {}, ValueError, "needs a last axis"),
        (X, {"k": 0.5}, TypeError, "k is a number of units"),
        (X, {"k": True}, TypeError, "k is a number of units"),
        (X, {"k": -1}, ValueError, "k must be 0 or more"),
        (X, {"k": 1, "min_count": 2}, ValueError, "No count lies between"),
        (X, {"min_count": 4}, ValueError, "only 3 units"),
        (torch.tensor([[[0, 0], [0, NAN]]]), {}, ValueError, r"logits\[0, 1, 1\] is nan"),
        (torch.tensor([INF, -INF]), {}, ValueError, r"logits\[0\] is inf"),
        (torch.tensor([[0, 0], [0, -INF]]), {"min_count": 2}, ValueError, r"\[1\] has 1 unmasked"),
        (X, {"log_potential": [0.0]}, TypeError, "log_potential must be a torch tensor"),
        (X, {"log_potential": torch.zeros(3, 2)}, ValueError, "do not broadcast"),
        (X, {"log_potential": torch.zeros(2), "min_count": 2}, ValueError, "has 2 entries"),
        (X, {"log_potential": torch.tensor([0, NAN])}, ValueError, "log_potential.* is nan"),
        (X, {"log_potential": torch.tensor([-INF, 0]), "k": 0}, ValueError, "impossible"),
    ],
)
def test_bad_input_is_named(function, logits, options, error, message):
    with pytest.raises(error, match=message):
        function(logits, **options)


def test_an_unknown_backward_is_refused():
    with pytest.raises(ValueError, match="backward must be"):
        marginals(X, 1, backward="central")


def test_numpy_counts_and_logits_whose_sum_overflows_are_fine():
    result = marginals(torch.full((4,), 3e38), np.int64(2))
    torch.testing.assert_close(result, torch.full((4,), 0.5))


def test_validation_can_be_skipped():
    result = marginals(torch.tensor([[NAN, 0], [0, 0]]), 1, validate=False)
    torch.testing.assert_close(result[1], torch.full((2,), 1 / 3))
