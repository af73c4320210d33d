"""The shape of a machine: which side each layer is on, and whether its edges fit."""

from rbmkit.machine.couplings import Dense
from rbmkit.machine.edge import Edge
from rbmkit.machine.layer import Layer


def _check_ends(name: str, edge: Edge, layers: dict[str, Layer]) -> None:
    for end, channel, width in zip(
        (edge.lower, edge.upper), edge.channels, edge.weights.shape, strict=True
    ):
        if end not in layers:
            raise ValueError(f"The edge {name!r} names the layer {end!r}, which is not given.")
        if channel not in layers[end].channels:
            raise ValueError(f"The edge {name!r} needs a channel {channel!r} that {end!r} lacks.")
        if isinstance(edge.coupling, Dense) and width != layers[end].channels[channel]:
            raise ValueError(
                f"The weights of {name!r} have shape {tuple(edge.weights.shape)}, but the layer "
                f"{end!r} has width {layers[end].channels[channel]}."
            )


def checked_colours(layers: dict[str, Layer], edges: dict[str, Edge]) -> dict[str, bool]:
    """Whether each layer is an even number of edges from the first."""
    if not edges:
        raise ValueError("A machine needs at least two layers and an edge between them.")
    for name, edge in edges.items():
        _check_ends(name, edge, layers)
    is_even = {next(iter(layers)): True}
    for _ in layers:
        for edge in edges.values():
            for one, other in ((edge.lower, edge.upper), (edge.upper, edge.lower)):
                if one in is_even and is_even.setdefault(other, not is_even[one]) == is_even[one]:
                    raise ValueError(
                        f"The layers {one!r} and {other!r} are joined, but are on the same side. "
                        "A machine must have no cycle of odd length."
                    )
    if loose := [name for name in layers if name not in is_even]:
        raise ValueError(f"No edges lead from the visible layer to {loose[0]!r}.")
    if inverted := [name for name, edge in edges.items() if edge.upper == next(iter(layers))]:
        raise ValueError(f"The edge {inverted[0]!r} must have the visible layer at its lower end.")
    return is_even
