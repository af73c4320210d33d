"""Tiny files in the published formats."""

import gzip
import io
import struct
import tarfile
import zipfile

import numpy as np

CIFAR_BATCHES = [f"data_batch_{i}.bin" for i in range(1, 6)] + ["test_batch.bin"]


def write_mnist(folder, n_train=6, n_test=3):
    """Each digit is a bar as long as its label plus ten."""
    folder.mkdir(exist_ok=True)
    parts = {}
    for part, n in {"train": n_train, "t10k": n_test}.items():
        labels = np.arange(n, dtype=np.uint8) % 10
        images = np.zeros((n, 28, 28), np.uint8)
        for image, label in zip(images, labels, strict=True):
            image[13:16, 4 : 14 + label] = 255
        contents = {
            "images-idx3": struct.pack(">4i", 2051, n, 28, 28) + images.tobytes(),
            "labels-idx1": struct.pack(">2i", 2049, n) + labels.tobytes(),
        }
        for kind, raw in contents.items():
            (folder / f"{part}-{kind}-ubyte.gz").write_bytes(gzip.compress(raw))
        parts[part] = images.reshape(n, 784), labels
    return parts


def cifar_batches():
    """Twelve images, channels last, and their six batches of bytes."""
    images = np.random.default_rng(0).integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
    records = [
        bytes([index % 10]) + b"".join(image[:, :, colour].tobytes() for colour in range(3))
        for index, image in enumerate(images)
    ]
    return images, {
        name: records[2 * i] + records[2 * i + 1] for i, name in enumerate(CIFAR_BATCHES)
    }


def write_cifar_archive(folder, batches):
    with tarfile.open(folder / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for name, raw in reversed(batches.items()):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(raw)
            archive.addfile(member, io.BytesIO(raw))


def write_amat_archive(folder, archive):
    n_first = archive.n_train + archive.n_validation
    generator = np.random.default_rng(0)
    table = generator.random((n_first + archive.n_test, 785)).round(3)
    table[:, -1] = generator.integers(2, size=len(table))
    with zipfile.ZipFile(folder / archive.file, "w") as members:
        for name, rows in zip(
            (archive.train_member, archive.test_member), np.split(table, [n_first]), strict=True
        ):
            lines = ("".join(f"   {value:.7e}" for value in row) for row in rows)
            members.writestr(f"{name}.amat", "\n".join(lines))
    return table
