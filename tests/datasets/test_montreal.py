import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import Delaunay

from rbmkit.datasets import load_montreal, montreal
from rbmkit.datasets.shapes import convex_sets, rectangles
from tests.datasets.files import write_amat_archive, write_mnist


@pytest.fixture(autouse=True)
def small_sets(monkeypatch):
    for name, archive in list(montreal.ARCHIVES.items()):
        small = archive._replace(n_train=20, n_validation=5, n_test=15)
        monkeypatch.setitem(montreal.ARCHIVES, name, small)


@pytest.fixture
def data(tmp_path):
    write_mnist(tmp_path / "mnist", 30, 10)
    (tmp_path / "montreal").mkdir()
    return tmp_path


def test_the_original_is_preferred(data):
    table = write_amat_archive(data / "montreal", montreal.ARCHIVES["mnist-rot"])
    rotated = load_montreal("mnist-rot", data)
    assert not rotated.regenerated
    assert_allclose(rotated.train, table[:20, :-1], atol=1e-7)
    assert_allclose(rotated.validation, table[20:25, :-1], atol=1e-7)
    assert_array_equal(rotated.test_labels, table[25:, -1])


def test_a_short_archive_is_an_error_and_not_regenerated(data):
    write_amat_archive(data, montreal.ARCHIVES["convex"]._replace(n_test=14))
    with pytest.raises(ValueError, match=r"convex\.zip is damaged.*convex_test"):
        load_montreal("convex", data)


@pytest.mark.parametrize("name", montreal.ARCHIVES)
def test_lookalikes_are_marked_repeatable_and_in_range(data, name):
    first, second = load_montreal(name, data), load_montreal(name, data / "montreal")
    assert first.regenerated
    assert (first.train.shape, len(first.validation), len(first.test)) == ((20, 784), 5, 15)
    assert first.train.dtype == np.float32
    assert 0 <= first.train.min() < first.train.max() <= 1
    assert_array_equal(first.test, second.test)
    assert_array_equal(first.test_labels, second.test_labels)


@pytest.mark.parametrize("name", ["mnist-basic", "background-random", "background-images"])
def test_digits_keep_their_labels(data, name):
    digits = load_montreal(name, data)
    bars = (digits.train.reshape(-1, 28, 28)[:, 13:16] == 1).all(axis=1).sum(axis=1)
    assert_array_equal(bars - 10, digits.train_labels)
    assert digits.train.reshape(-1, 28, 28)[:, :13].any() == (name != "mnist-basic")


def test_rotation_moves_the_ink_and_keeps_it(data):
    rotated = load_montreal("mnist-rot", data)
    assert_allclose(rotated.train.sum(axis=1), 3 * (rotated.train_labels + 10), rtol=0.05)
    assert rotated.train.reshape(-1, 28, 28)[:, :10].any()


def test_digits_without_mnist_and_unknown_names_say_so(tmp_path):
    with pytest.raises(FileNotFoundError, match="needs MNIST"):
        load_montreal("mnist-basic", tmp_path)
    with pytest.raises(ValueError, match="mnist-basic"):
        load_montreal("basic", tmp_path)


@pytest.mark.parametrize("filled", [False, True])
def test_rectangles_follow_the_recipe(filled):
    images, labels = rectangles(500, np.random.default_rng(0), filled=filled)
    height, width = images.any(axis=2).sum(axis=1), images.any(axis=1).sum(axis=1)
    area = images.sum(axis=(1, 2))
    assert_array_equal(labels, height > width)
    assert_array_equal(area, height * width if filled else 2 * (height + width) - 4)
    assert abs(height - width).min() == (5 if filled else 3)
    if filled:
        assert min(height.min(), width.min()) == 10
        assert 784 / 4 <= area.min() < area.max() <= 784 * 3 / 4


def test_convex_labels_agree_with_the_convex_hull():
    images, labels = convex_sets(200, np.random.default_rng(0))
    assert labels.sum() == 100
    for image, label in zip(images, labels, strict=True):
        hull = Delaunay(np.argwhere(image), qhull_options="QJ")
        assert label == (hull.find_simplex(np.argwhere(~image), tol=1e-7) < 0).all()
    assert images[labels].sum(axis=(1, 2)).min() >= 19
