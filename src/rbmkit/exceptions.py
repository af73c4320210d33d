"""The warnings that rbmkit gives, so that each kind can be filtered.

Bad input raises the built-in ``ValueError``, ``TypeError`` or ``OSError``.
"""

__all__ = ["DataWarning", "LikelihoodWarning", "MixingWarning", "RBMWarning", "TrainingWarning"]


class RBMWarning(UserWarning):
    """The base of every rbmkit warning."""


class DataWarning(RBMWarning):
    """Some of the data was left out or read in a way that you should know of."""


class TrainingWarning(RBMWarning):
    """Training diverged, or ended with a model that shows a known fault."""


class MixingWarning(RBMWarning):
    """Markov chains did not reach the model's distribution."""


class LikelihoodWarning(RBMWarning):
    """A likelihood is less reliable than its standard error suggests."""
