"""The NIPS papers as bags of words."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rbmkit.datasets.files import Folder, find, parsing, read_matlab


@dataclass(frozen=True, eq=False)
class Documents:
    """``counts`` is a SciPy CSR array of int32, documents × ``words``."""

    counts: Any
    words: list[str]


def load_nips(folder: Folder) -> Documents:
    """1,740 NIPS papers over 13,649 words. Their licence allows research use only."""
    from scipy.sparse import csr_array

    words_path = find(folder, "nips-papers", "words_nips.mat")
    tokens_path = find(folder, "nips-papers", "bagofwords_nips.mat")
    with parsing(words_path):
        words = [str(cell.item()) for cell in read_matlab(words_path)["WO"].ravel()]
    with parsing(tokens_path):
        tokens = read_matlab(tokens_path)
        paper, word = (tokens[key].ravel().astype(np.int32) - 1 for key in ("DS", "WS"))
        shape = paper.max() + 1, len(words)
        return Documents(csr_array((np.ones_like(word), (paper, word)), shape=shape), words)
