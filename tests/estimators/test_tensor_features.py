import numpy as np
import pytest
import torch

from rbmkit import RBM, PatchFeatures, SpikeSlabRBM

pytestmark = pytest.mark.filterwarnings("ignore::rbmkit.exceptions.RBMWarning")
NOISE = np.random.default_rng(0).normal(size=(30, 6, 6))


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (RBM(3, n_iter=1, device="auto"), torch.from_numpy(NOISE[:, 0]).float()),
        (SpikeSlabRBM(3, n_iter=1), np.where(NOISE[:, 0] > 1.5, np.nan, NOISE[:, 0])),
        (PatchFeatures(SpikeSlabRBM(3, n_iter=1, dtype="float64"), patch_size=3), NOISE),
    ],
)
def test_a_tensor_of_features_holds_what_transform_gives(model, X):
    expected = model.fit(X).transform(X)
    tensor = model.set_output(transform="pandas").transform_tensor(X)
    torch.testing.assert_close(tensor.cpu(), torch.from_numpy(expected), atol=0, rtol=0)
