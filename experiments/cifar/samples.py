"""Figure 2: samples of the convolutional model, their nearest training images, and statistics."""

from typing import Any

import numpy as np
from scipy import stats
from sklearn.metrics import pairwise_distances_argmin

from experiments.cifar.pipeline import cached_cifar
from experiments.common import FIGURES, WORK, Results, parser
from rbmkit import ConvSpikeSlabRBM, plot
from rbmkit.data.patches import as_pictures, normalise_contrast

_SHAPE = (32, 32, 3)
_N_SAMPLES, _N_SHOWN, _SWEEPS = 100, 32, 200


def image_statistics(rows: np.ndarray) -> dict[str, Any]:
    """Power at whole radial frequencies, and the excess kurtosis of neighbouring differences."""
    images = rows.reshape(-1, *_SHAPE)
    power = (np.abs(np.fft.fft2(images, axes=(1, 2), norm="ortho")) ** 2).mean((0, 3))
    frequencies = np.fft.fftfreq(_SHAPE[0], 1 / _SHAPE[0])
    ring = np.hypot(*np.meshgrid(frequencies, frequencies)).round()
    differences = np.concatenate([np.diff(images, axis=axis).ravel() for axis in (1, 2)])
    return {
        "power": {
            cycles: round(float(power[ring == cycles].mean()), 4) for cycles in (1, 2, 4, 8, 16)
        },
        "kurtosis": round(float(stats.kurtosis(differences)), 2),
    }


def _gaussian_like(rows: np.ndarray, n_samples: int) -> np.ndarray:
    """Random sums of centred rows have exactly the rows' covariance."""
    mixing = np.random.default_rng(0).standard_normal((n_samples, len(rows)), np.float32)
    return rows.mean(0) + mixing @ (rows - rows.mean(0)) / np.sqrt(len(rows))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--epochs", type=int, default=32)
    arguments = options.parse_args()
    name = f"{arguments.epochs}-epochs"

    def run() -> dict[str, Any]:
        train = normalise_contrast(cached_cifar(arguments.data).train[:40_000].reshape(40_000, -1))
        model = ConvSpikeSlabRBM(
            image_shape=_SHAPE, batch_size=20, n_chains=20, n_iter=arguments.epochs, random_state=0
        )
        model.fit(train, checkpoint=WORK / "cifar" / f"convolutional-{name}.rbm", resume=True)
        samples = model.sample(_N_SAMPLES, n_steps=_SWEEPS, random_state=0)
        shown = samples[:_N_SHOWN]
        pairs = np.stack([shown, train[pairwise_distances_argmin(shown, train)]], 1)
        figure = plot.images(as_pictures(pairs.reshape(2 * _N_SHOWN, -1), _SHAPE[0]))
        figure.savefig(FIGURES / "convolutional-samples.png", dpi=100)
        sources = {"data": train[:2000], "model": samples, "gaussian": _gaussian_like(train, 500)}
        return {source: image_statistics(rows) for source, rows in sources.items()}

    Results("cifar_samples").once(name, run)


if __name__ == "__main__":
    main()
