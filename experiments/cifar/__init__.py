"""CIFAR-10 classification from pooled patch features, as in the spike-and-slab paper."""
