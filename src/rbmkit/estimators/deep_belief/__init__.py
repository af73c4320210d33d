"""Deep belief networks: RBMs pretrained one on another, then fine-tuned on labels."""

from rbmkit.estimators.deep_belief.classifier import DeepBeliefClassifier
from rbmkit.estimators.deep_belief.regressor import DeepBeliefRegressor

__all__ = ["DeepBeliefClassifier", "DeepBeliefRegressor"]
