"""Machines from blueprints: plain JSON data, so that a model file can hold them.

A blueprint has ``"visible"``: the arguments of ``VisibleLayer``; and ``"hidden"``: for each named
group its ``"size"`` (filters, if it has a ``"convolution"``), and optionally a ``"count"`` limit
or potential and a ``"slab"``.
"""

import math
from typing import Any

import torch
from torch import Tensor

from rbmkit.kernels.random import RandomStream
from rbmkit.machine.constraints import PHI_RULES, Constraint, SpikeSlabConstraint
from rbmkit.machine.couplings import Convolutional, Coupling, Dense
from rbmkit.machine.gates import CountLimit, CountPotential, Gate
from rbmkit.machine.group import HiddenGroup
from rbmkit.machine.layers.bernoulli import BinaryHidden
from rbmkit.machine.layers.spike_slab import SpikeSlabHidden
from rbmkit.machine.machine import Machine
from rbmkit.machine.visible import VisibleLayer

Blueprint = dict[str, Any]

_INITIAL_WEIGHT = 0.01
# For filters of unit length. A slab starts narrow, so that the first densities are proper.
_INITIAL_ALPHA, _INITIAL_MU = 100.0, 0.3


def _gate(count: Blueprint | None, like: Tensor) -> Gate:
    if count is None:
        return Gate()
    if "log_potential" not in count:
        return CountLimit(count["min_count"], count["k"], count["n_groups"])
    log_potential = like.new_tensor(count["log_potential"])
    return CountPotential(
        log_potential, count["min_count"], count["n_groups"], is_learned=count["is_learned"]
    )


def _coupling(spec: Blueprint, n_visible: int) -> Coupling:
    if "convolution" not in spec:
        return Dense(n_visible, spec["size"])
    height, width, channels = spec["convolution"]["image_shape"]
    filter_size = spec["convolution"]["filter_size"]
    return Convolutional((height, width, channels), filter_size, spec["size"])


def _constrained_group(spec: Blueprint, visible: VisibleLayer) -> Constraint:
    coupling = _coupling(spec, visible.size)
    bias = visible.bias.new_zeros(coupling.n_positions * spec["size"])
    gate = _gate(spec.get("count"), bias)
    if "slab" not in spec:
        return Constraint(visible, HiddenGroup(BinaryHidden(bias, gate), coupling))
    rule, fit_phi = spec["slab"]["constraint"], spec["slab"]["fit_phi"]
    units = SpikeSlabHidden(bias, gate, fit_mu=spec["slab"]["fit_mu"])
    group = HiddenGroup(units, coupling, has_phi=fit_phi or rule in PHI_RULES)
    return SpikeSlabConstraint(visible, group, rule, fit_phi)


def build(blueprint: Blueprint, dtype: torch.dtype, device: torch.device | str = "cpu") -> Machine:
    """A machine with every parameter zero."""
    visible = VisibleLayer(**blueprint["visible"], like=torch.empty(0, dtype=dtype, device=device))
    specs = dict(sorted(blueprint["hidden"].items()))
    groups = {name: _constrained_group(spec, visible) for name, spec in specs.items()}
    has_slabs = any("slab" in spec for spec in specs.values())
    return Machine(visible, groups, blueprint, has_visible_bias=not has_slabs)


def converted(machine: Machine, dtype: torch.dtype, device: torch.device | str) -> Machine:
    """A copy in another precision or on another device."""
    copy = build(machine.blueprint, dtype, device)
    copy.load(machine.parameters())
    copy.radius = machine.radius
    return copy


def initialise(
    machine: Machine,
    moments: tuple[Tensor, Tensor],
    n_rows: float,
    activity: float,
    stream: RandomStream,
) -> None:
    """Start near independent columns with the data's ``moments``, and hidden means ``activity``."""
    mean, variance = moments
    machine.visible.match(mean if machine.has_visible_bias else 0 * mean, variance, n_rows)
    for group in machine.groups:
        noise = stream.normal(*group.weights.shape)
        group.units.bias.fill_(math.log(activity / (1 - activity)))
        if isinstance(group.units, SpikeSlabHidden):
            group.weights.copy_(noise / noise.norm(dim=0))
            # Many units over one pixel must be weaker, or together they overpower its precision.
            crowding = max(1.0, activity * group.size / machine.visible.size)
            group.units.log_alpha.fill_(math.log(_INITIAL_ALPHA * crowding))
            group.units.mu.fill_(_INITIAL_MU / math.sqrt(crowding) * group.units.fit_mu)
        else:
            group.weights.copy_(_INITIAL_WEIGHT * noise)
            group.units.bias.sub_(mean.to(group.weights) @ group.weights)
            machine.visible.bias.sub_(activity * group.weights.sum(1))
    machine.constrain()
