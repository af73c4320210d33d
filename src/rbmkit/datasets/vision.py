"""MNIST and CIFAR-10."""

import gzip
import lzma
import tarfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rbmkit.datasets.files import Folder, download, find, parsing, search
from rbmkit.datasets.splits import Splits

MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
MNIST_SHA256 = {
    "train-images-idx3-ubyte": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
CIFAR_URL = "https://www.cs.toronto.edu/~kriz/"
CIFAR_SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
_CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"
_CIFAR_UNPACKED = "cifar-10-batches-bin"
_CIFAR_BATCHES = [*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin"]
_CIFAR_RECORD = 1 + 3 * 32 * 32


def load_mnist(folder: Folder | None = None) -> Splits:
    """60,000 training and 10,000 test digits as uint8 ``[n, 784]``, with labels.

    With no folder, the files are downloaded once into the user's cache.
    """
    train, train_labels = _mnist_part(folder, "train")
    test, test_labels = _mnist_part(folder, "t10k")
    return Splits(train=train, train_labels=train_labels, test=test, test_labels=test_labels)


def _mnist_part(folder: Folder | None, part: str) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    images_path, labels_path = (
        download(f"{MNIST_URL}{name}.gz", f"sha256:{MNIST_SHA256[name]}")
        if folder is None
        else find(folder, "mnist", f"{name}.gz", name)
        for name in (f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte")
    )
    images, labels = _read_idx(images_path, n_axes=3), _read_idx(labels_path, n_axes=1)
    if len(images) != len(labels):
        raise ValueError(
            f"{images_path} has {len(images)} images, but {labels_path} has {len(labels)} "
            "labels. Fetch both again."
        )
    return images.reshape(len(images), -1), labels.astype(np.int64)


def _read_idx(path: Path, n_axes: int) -> NDArray[np.uint8]:
    with parsing(path):
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if raw[:4] != bytes([0, 0, 8, n_axes]):
            raise ValueError(f"it is not an IDX file of bytes with {n_axes} axes")
        shape = np.frombuffer(raw, ">u4", count=n_axes, offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + 4 * n_axes).reshape(shape.tolist()).copy()


def load_cifar10(folder: Folder | None = None) -> Splits:
    """50,000 training and 10,000 test images as uint8 ``[n, 32, 32, 3]``, with labels.

    With no folder, the archive is downloaded once into the user's cache.
    """
    *batches, test = _cifar_batches(folder)
    train, train_labels = _cifar_images(np.concatenate(batches))
    test, test_labels = _cifar_images(test)
    return Splits(train=train, train_labels=train_labels, test=test, test_labels=test_labels)


def _cifar_batches(folder: Folder | None) -> list[NDArray[np.uint8]]:
    if folder is None:
        return _read_cifar_archive(download(CIFAR_URL + _CIFAR_ARCHIVE, f"sha256:{CIFAR_SHA256}"))
    if archive := search(folder, "cifar10", _CIFAR_ARCHIVE):
        return _read_cifar_archive(archive)
    return [
        _read_cifar_batch(find(folder, "cifar10", name, f"{name}.xz", f"{_CIFAR_UNPACKED}/{name}"))
        for name in _CIFAR_BATCHES
    ]


def _read_cifar_archive(path: Path) -> list[NDArray[np.uint8]]:
    batches = {}
    with parsing(path), tarfile.open(path) as archive:
        for member in archive:  # In stored order, because gzip cannot seek backward.
            name = member.name.rpartition("/")[2]
            if name in _CIFAR_BATCHES and (stream := archive.extractfile(member)):
                batches[name] = _cifar_records(stream.read())
        if missing := [name for name in _CIFAR_BATCHES if name not in batches]:
            raise ValueError(f"it lacks {', '.join(missing)}")
    return [batches[name] for name in _CIFAR_BATCHES]


def _read_cifar_batch(path: Path) -> NDArray[np.uint8]:
    with parsing(path):
        raw = path.read_bytes()
        return _cifar_records(lzma.decompress(raw) if path.suffix == ".xz" else raw)


def _cifar_records(raw: bytes) -> NDArray[np.uint8]:
    if not raw or len(raw) % _CIFAR_RECORD:
        raise ValueError(f"{len(raw)} bytes do not make whole records of {_CIFAR_RECORD}")
    records = np.frombuffer(raw, np.uint8).reshape(-1, _CIFAR_RECORD)
    if records[:, 0].max() > 9:
        raise ValueError("it has a label above 9")
    return records


def _cifar_images(records: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    planes = records[:, 1:].reshape(-1, 3, 32, 32)
    return np.stack([planes[:, c] for c in range(3)], axis=-1), records[:, 0].astype(np.int64)
