"""Kinds of tissue, by a true CT's HU."""

import numpy as np

GAS_HU, BONE_HU, METAL_HU = -300, 220, 2900
TISSUES_HU = {
    "lung_and_gas": (-np.inf, GAS_HU),
    "fat": (GAS_HU, -30),
    "soft_tissue": (-30, BONE_HU),
    "bone": (BONE_HU, np.inf),
}


def in_tissue(hu: np.ndarray, name: str) -> np.ndarray:
    return (TISSUES_HU[name][0] <= hu) & (hu < TISSUES_HU[name][1])
