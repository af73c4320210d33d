"""The experiments of Swersky et al. (2012), "Cardinality Restricted Boltzmann Machines"."""
