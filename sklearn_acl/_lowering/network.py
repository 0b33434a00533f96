from .._solvers.network import Activation, Affine, Flags, Network, Normalize

__all__ = ["Activation", "Affine", "Flags", "Network", "Normalize"]
