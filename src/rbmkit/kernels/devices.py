"""Which device a name stands for."""

import os
from typing import Any

import torch


def resolve(name: Any) -> torch.device:
    """The device, with its index. ``"auto"`` is a CUDA GPU if there is one, or else the CPU.

    Under ``torchrun``, a GPU with no index is the rank's own, unless the program has chosen one.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(torch.get_default_device() if name is None else name)
        if device.type == "mps":
            raise ValueError(
                "rbmkit cannot use Apple's MPS, which lacks the float64 that its optimiser and "
                'likelihoods need. Use device="cpu".'
            )
        if device == torch.device("cuda") and torch.cuda.is_available():
            local_rank = int(os.environ.get("LOCAL_RANK", "0"))
            index = torch.cuda.current_device() or local_rank % torch.cuda.device_count()
            device = torch.device("cuda", index)
        return torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(f'torch cannot use device={name!r} here. Try "cpu".') from error
