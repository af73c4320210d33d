"""Stand-ins for the Montreal sets, after the recipes in Bergstra and Bengio (2012)."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from rbmkit.datasets.files import Folder
from rbmkit.datasets.shapes import SIDE, convex_sets, rectangles
from rbmkit.datasets.vision import load_mnist

_MIN_PHOTO_DEVIATION = 0.1


def regenerate(name: str, n_rows: int, folder: Folder) -> tuple[NDArray[np.float32], NDArray[Any]]:
    """Images ``[n_rows, 784]`` in [0, 1] and their labels, the same at every call."""
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    if name == "convex":
        images, labels = convex_sets(n_rows, generator)
    elif name == "rectangles":
        images, labels = rectangles(n_rows, generator, filled=False)
    elif name == "rectangles-images":
        inside, labels = rectangles(n_rows, generator, filled=True)
        images = np.where(inside, _photos(n_rows, generator), _photos(n_rows, generator))
    else:
        images, labels = _digits(n_rows, generator, folder)
        if name in ("mnist-rot", "rotation-back-image"):
            _rotate(images, generator)
        if name == "background-random":
            np.maximum(images, generator.random(images.shape, np.float32), out=images)
        if name in ("background-images", "rotation-back-image"):
            np.maximum(images, _photos(n_rows, generator), out=images)
    return images.reshape(n_rows, -1).astype(np.float32, copy=False), labels


def _digits(n_rows: int, generator: Generator, folder: Folder) -> tuple[NDArray[Any], NDArray[Any]]:
    place = Path(folder).expanduser().absolute()
    beside = place.name == "montreal" and (place.parent / "mnist").is_dir()
    try:
        mnist = load_mnist(place.parent if beside else place)
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"{folder} lacks this set's original archive, and regenerating it needs MNIST. {error}"
        ) from error
    assert mnist.train_labels is not None
    assert mnist.test_labels is not None
    labels = np.concatenate([mnist.train_labels, mnist.test_labels])
    if len(labels) < n_rows:
        raise ValueError(f"MNIST in {folder} has {len(labels)} digits, but {n_rows} are needed.")
    picks = generator.permutation(len(labels))[:n_rows]
    pixels = np.concatenate([mnist.train, mnist.test])[picks].reshape(n_rows, SIDE, SIDE)
    return pixels / np.float32(255), labels[picks]


def _rotate(images: NDArray[Any], generator: Generator) -> None:
    for image, degrees in zip(images, generator.uniform(0, 360, len(images)), strict=True):
        image[:] = Image.fromarray(image).rotate(degrees, Image.Resampling.BILINEAR)
    images.clip(0, 1, out=images)


def _photos(n_rows: int, generator: Generator) -> NDArray[np.float32]:
    """Grey patches of scikit-learn's two sample photographs, at three scales and in eight poses."""
    from scipy.ndimage import uniform_filter
    from sklearn.datasets import load_sample_images

    views: list[NDArray[np.float32]] = []
    corners = []
    for photo in load_sample_images().images:
        for shrink in (1, 2, 3):
            grey = np.asarray(Image.fromarray(photo).convert("L").reduce(shrink)) / 255
            variance = uniform_filter(grey**2, SIDE) - uniform_filter(grey, SIDE) ** 2
            by_corner = variance[SIDE // 2 : 1 - SIDE // 2, SIDE // 2 : 1 - SIDE // 2]
            places = np.argwhere(by_corner >= _MIN_PHOTO_DEVIATION**2)
            corners.append(np.insert(places, 0, len(views), axis=1))
            views.append(sliding_window_view(grey.astype(np.float32), (SIDE, SIDE)))
    source, top, left = generator.choice(np.concatenate(corners), n_rows, replace=False).T
    patches = np.empty((n_rows, SIDE, SIDE), np.float32)
    for index, view in enumerate(views):
        patches[source == index] = view[top[source == index], left[source == index]]
    for flipped in (patches[:, ::-1], patches[:, :, ::-1], patches.transpose(0, 2, 1)):
        chosen = generator.random(n_rows) < 0.5
        patches[chosen] = flipped[chosen]
    return patches
