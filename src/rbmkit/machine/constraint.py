"""Rules that tie the parameters of several layers and edges together."""

from abc import ABC, abstractmethod


class Constraint(ABC):
    """A rule that must hold after every update. It keeps the layers and edges that it binds."""

    @abstractmethod
    def project(self) -> None:
        """Move the parameters back into the allowed set, in place."""
