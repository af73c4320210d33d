"""The scikit-learn face: validate, encode, build a machine, delegate."""
