import gzip
import lzma
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from rbmkit import datasets
from tests.datasets.files import cifar_batches, write_cifar_archive, write_mnist


@pytest.mark.parametrize("place", [".", "mnist"])
def test_mnist_from_the_top_folder_or_its_own(tmp_path, place):
    parts = write_mnist(tmp_path / "mnist")
    before = sorted(tmp_path.rglob("*"))
    mnist = datasets.load_mnist(tmp_path / place)
    assert_array_equal(mnist.train, parts["train"][0], strict=True)
    assert_array_equal(mnist.test_labels, parts["t10k"][1])
    assert mnist.validation is None
    assert mnist.train.flags.writeable
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "spoil",
    [
        lambda packed: packed[:-20],
        lambda packed: gzip.compress(gzip.decompress(packed)[:-1]),
        lambda packed: gzip.compress(b"<html>"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, spoil):
    write_mnist(tmp_path)
    path = tmp_path / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=r"t10k-images-idx3-ubyte\.gz is damaged"):
        datasets.load_mnist(tmp_path)


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere does not exist"):
        datasets.load_mnist(tmp_path / "nowhere")
    with pytest.raises(FileNotFoundError, match=r"data_batch_1\.bin"):
        datasets.load_cifar10(tmp_path)
    with pytest.raises(ValueError, match="mushrooms"):
        datasets.load_binary("mushroom", tmp_path)


@pytest.mark.parametrize("layout", ["xz", "unpacked", "archive"])
def test_cifar_has_channels_last_in_every_layout(tmp_path, layout):
    images, batches = cifar_batches()
    (tmp_path / "cifar-10-batches-bin").mkdir()
    for name, raw in batches.items():
        if layout == "xz":
            (tmp_path / f"{name}.xz").write_bytes(lzma.compress(raw, preset=0))
        elif layout == "unpacked":
            (tmp_path / "cifar-10-batches-bin" / name).write_bytes(raw)
    if layout == "archive":
        write_cifar_archive(tmp_path, batches)
    cifar = datasets.load_cifar10(tmp_path)
    assert_array_equal(cifar.train, images[:10], strict=True)
    assert_array_equal(cifar.test, images[10:])
    assert cifar.train_labels.tolist() == list(range(10))


def test_binary_tables(tmp_path):
    for part, text in {"train": "1,0\n0,0\n", "valid": "0,1\n", "test": "1,1\n"}.items():
        (tmp_path / f"dna.{part}.data").write_text(text)
    dna = datasets.load_binary("dna", tmp_path)
    assert [part.tolist() for part in (dna.train, dna.validation, dna.test)] == [
        [[1, 0], [0, 0]],
        [[0, 1]],
        [[1, 1]],
    ]
    (tmp_path / "dna.test.data").write_text("1,2\n")
    with pytest.raises(ValueError, match="other than 0 and 1"):
        datasets.load_binary("dna", tmp_path)


def test_silhouettes_are_turned_upright(tmp_path):
    picture = np.zeros((28, 28), np.uint8)
    picture[2, 5] = 1
    arrays = {}
    for label, part in enumerate(["train", "val", "test"], start=1):
        arrays |= {f"{part}_data": picture.ravel("F")[None], f"{part}_labels": [[label]]}
    path = tmp_path / "caltech101_silhouettes_28_split1.mat"
    savemat(path, arrays)
    silhouettes = datasets.load_binary("silhouettes", tmp_path)
    assert_array_equal(silhouettes.test.reshape(28, 28), picture)
    assert silhouettes.validation_labels.tolist() == [1]
    path.write_bytes(b"")
    with pytest.raises(ValueError, match="damaged"):
        datasets.load_binary("silhouettes", tmp_path)


def test_reference_rbm_and_its_data(tmp_path):
    generator = np.random.default_rng(0)
    rows, weights = generator.integers(2, size=(10_005, 3)), generator.normal(size=(3, 2))
    np.savez(tmp_path / "binarized_mnist.npz", x_train=rows, x_test=rows[:2])
    np.savez(
        tmp_path / "mnist_cd25_500.npz", weights=weights, visible_bias=[1, 2, 3], hidden_bias=[4, 5]
    )
    mnist, rbm = datasets.load_binary("mnist", tmp_path), datasets.load_reference_rbm(tmp_path)
    assert_array_equal(mnist.train, rows[:5])
    assert_array_equal(mnist.validation, rows[5:])
    assert_array_equal(rbm.components, weights.T)
    assert rbm.intercept_hidden.tolist() == [4, 5]


def test_nips_tokens_are_counted(tmp_path):
    savemat(tmp_path / "words_nips.mat", {"WO": np.array([["net"], ["spike"], ["k"]], object)})
    tokens = {"WS": np.uint16([[1, 1, 3, 2]]), "DS": np.uint16([[1, 1, 1, 2]])}
    savemat(tmp_path / "bagofwords_nips.mat", tokens)
    nips = datasets.load_nips(tmp_path)
    assert nips.counts.toarray().tolist() == [[2, 0, 1], [0, 1, 0]]
    assert nips.words == ["net", "spike", "k"]


def test_haplotypes_know_their_individual(tmp_path):
    with zipfile.ZipFile(tmp_path / "805_SNP_1000G_real.hapt.zip", "w") as archive:
        archive.writestr("805_SNP_1000G_real.hapt", "Real X1_A 1 0\nReal X1_B 0 0\nReal X2_A 1 1\n")
    genomes = datasets.load_genomes(tmp_path)
    assert genomes.haplotypes.tolist() == [[1, 0], [0, 0], [1, 1]]
    assert genomes.individuals.tolist() == ["X1", "X1", "X2"]


def test_ww_domain(tmp_path):
    (tmp_path / "WW_domain_MSA.fasta").write_text(">>S1\nLP-W\n>>S2\nLPGE\n")
    alignment = datasets.load_ww_domain(tmp_path)
    assert ["".join(row) for row in alignment.to_numpy()] == ["LP-W", "LPGE"]
