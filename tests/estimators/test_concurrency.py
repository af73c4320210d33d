"""Threads, joblib, forks and read-only installs."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch

import rbmkit
from tests.estimators.examples import MODELS, bits, rows_for
from tests.processes import exit_codes, needs_fork

pytestmark = pytest.mark.filterwarnings("ignore::rbmkit.exceptions.RBMWarning")

WIDE = bits(200, 300)  # Enough work for the kernels to use threads.


def wide_features(checkpoint=None):
    model = rbmkit.RBM(128, n_iter=1, random_state=0)
    return model.fit(WIDE, checkpoint=checkpoint).transform(WIDE)


@pytest.mark.usefixtures("two_threads")
def test_threads_fit_their_own_models_and_share_one(tmp_path):
    expected, model = wide_features(), MODELS["cardinality"]().fit(bits())
    with ThreadPoolExecutor(3) as pool:
        scores = list(pool.map(model.score_samples, [bits()] * 3))
        for features in pool.map(wide_features, [tmp_path / f"{i}.rbm" for i in range(3)]):
            np.testing.assert_allclose(features, expected, atol=1e-5)
    np.testing.assert_array_equal(scores, [model.score_samples(bits())] * 3)


@needs_fork
@pytest.mark.usefixtures("two_threads")
def test_a_fork_trains_after_its_parent_has_used_threads():
    torch.set_num_threads(1)  # As in the child. Some BLAS builds round by the number of threads.
    expected = wide_features()
    torch.set_num_threads(2)
    wide_features()
    assert exit_codes(lambda: np.testing.assert_allclose(wide_features(), expected, atol=1e-5)) == [
        0
    ]
    assert torch.get_num_threads() == 2


def test_joblib_workers_return_models_that_train_on():
    jobs = [joblib.delayed(make().fit)(rows_for(name)) for name, make in MODELS.items()]
    models = joblib.Parallel(2, max_nbytes=0)(jobs)  # The rows arrive as read-only memory maps.
    for (name, make), model in zip(MODELS.items(), models, strict=True):
        X = rows_for(name)
        expected = make().fit(X).partial_fit(X).components_
        np.testing.assert_allclose(model.partial_fit(X).components_, expected, atol=1e-5)


def test_an_install_with_no_writable_cache_folder_trains(tmp_path):
    package, blocked = tmp_path / "rbmkit", tmp_path / "file"
    shutil.copytree(
        Path(rbmkit.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file where each folder should be stops even root, which permissions would not.
    for own in [blocked, *(init.with_name("__pycache__") for init in package.rglob("__init__.py"))]:
        own.touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked / "cache"))
    script = (
        "import rbmkit; model = rbmkit.RBM(2, n_iter=1, dtype='float64').fit([[0, 1], [1, 0]]);"
        "print(rbmkit.__file__, model.transform([[0, 1]]).shape)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | folders,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.stdout.strip() == f"{package / '__init__.py'} (1, 2)", done.stderr
    assert not list(tmp_path.rglob("*.nbi"))
