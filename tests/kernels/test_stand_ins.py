import pytest
import torch

from rbmkit.kernels import stand_ins


@pytest.fixture
def twin(monkeypatch):
    monkeypatch.setattr(stand_ins, "STAND_INS", {})

    def doubled(x):
        x.add_(1)
        return 2 * x

    return doubled


def register(twin, kernel):
    return stand_ins.stands_in_for(twin, lambda: (torch.arange(3.0),))(kernel)


def test_a_right_kernel_is_checked_once_and_serves_its_own_dtypes(twin):
    calls = []
    kernel = register(twin, lambda x: calls.append(1) or x.add_(1) + x)
    assert stand_ins.choose(twin, torch.ones(1)) is stand_ins.choose(twin, torch.ones(2)) is kernel
    assert calls == [1]
    assert stand_ins.choose(twin, torch.ones(1).double()) is twin


@pytest.mark.parametrize(
    "kernel",
    [lambda x: 2.01 * x.add_(1), lambda x: 2 * (x + 1), lambda x: x * torch.nan, lambda x: 1 / 0],
    ids=["wrong result", "wrong effect", "nan", "fails to run"],
)
def test_a_wrong_kernel_warns_once_and_gives_way(twin, kernel):
    register(twin, kernel)
    with pytest.warns(RuntimeWarning, match="doubled on cpu failed on first use") as caught:
        chosen = [stand_ins.choose(twin, torch.ones(1)) for _ in range(2)]
    assert chosen == [twin, twin]
    assert len(caught) == 1
