"""The downloader, against a server of our own on the loopback interface."""

import functools
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rbmkit import datasets
from rbmkit.datasets import montreal, vision
from tests.datasets.files import cifar_batches, write_amat_archive, write_cifar_archive, write_mnist


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that stands in for every published address."""
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(vision, "MNIST_URL", url)
        monkeypatch.setattr(vision, "CIFAR_URL", url)
        monkeypatch.setattr(montreal, "MONTREAL_URL", url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("RBMKIT_CACHE", str(tmp_path / "cache"))
        yield folder
        server.shutdown()


def digest(path, algorithm="sha256"):
    return hashlib.new(algorithm, path.read_bytes()).hexdigest()


def test_mnist_is_downloaded_once(served, monkeypatch):
    parts = write_mnist(served)
    monkeypatch.setattr(vision, "MNIST_SHA256", {p.stem: digest(p) for p in served.iterdir()})
    assert_array_equal(datasets.load_mnist().train, parts["train"][0])
    for path in served.iterdir():
        path.unlink()
    assert_array_equal(datasets.load_mnist().test, parts["t10k"][0])


def test_cifar(served, monkeypatch):
    images, batches = cifar_batches()
    write_cifar_archive(served, batches)
    monkeypatch.setattr(vision, "CIFAR_SHA256", digest(served / "cifar-10-binary.tar.gz"))
    assert_array_equal(datasets.load_cifar10().test, images[10:])


def test_montreal(served, monkeypatch):
    archive = montreal.ARCHIVES["convex"]._replace(n_train=3, n_validation=2, n_test=4)
    table = write_amat_archive(served, archive)
    archive = archive._replace(sha1=digest(served / archive.file, "sha1"))
    monkeypatch.setitem(montreal.ARCHIVES, "convex", archive)
    assert_allclose(datasets.load_montreal("convex").test, table[5:, :-1], atol=1e-7)


def test_a_wrong_checksum_is_refused_and_not_kept(served, tmp_path):
    write_mnist(served)
    with pytest.raises(OSError, match=r"Could not download.*hash"):
        datasets.load_mnist()
    assert not list((tmp_path / "cache").iterdir())


def test_a_failed_download_says_what_to_do(served):
    with pytest.raises(OSError, match=r"404.*pass its folder"):
        datasets.load_cifar10()
