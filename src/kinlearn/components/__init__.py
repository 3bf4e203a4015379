"""Nonlinear components from random features, at a cost linear in rows."""

from kinlearn.components._canonical import MOST_VALIDATION_ROWS
from kinlearn.components._cca import RandomizedKernelCCA
from kinlearn.components._features import RandomFeatures
from kinlearn.components._pca import RandomizedAutoencoder, RandomizedKernelPCA
from kinlearn.components._privileged import PrivilegedFeatures
from kinlearn.components._rdc import Dependence, rdc, rdc_matrix
from kinlearn.components._spectral import RandomizedSpectralClustering
from kinlearn.components._supervised import RandomFeatureRidge, RandomizedKernelLDA

__all__ = [
    "MOST_VALIDATION_ROWS",
    "Dependence",
    "PrivilegedFeatures",
    "RandomFeatureRidge",
    "RandomFeatures",
    "RandomizedAutoencoder",
    "RandomizedKernelCCA",
    "RandomizedKernelLDA",
    "RandomizedKernelPCA",
    "RandomizedSpectralClustering",
    "rdc",
    "rdc_matrix",
]
