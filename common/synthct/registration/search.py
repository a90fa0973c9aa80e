"""Starts for registration that need no header: all shifts at several turns, compared by their edges."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from synthct.registration.edges import edge_tensors
from synthct.registration.volumes import Volume
from synthct.warp import Mapping

FINEST_MM = 3.0
MOST_VOXELS = 1.5e6
FACES = np.array([*np.eye(3), *-np.eye(3)])
CORNERS = np.array(list(itertools.product((-1, 1), repeat=3))) / 3**0.5
# Rotation vectors in degrees. Each round tries them on top of the best turn so far.
ROUNDS = (np.zeros((1, 3)), 8 * np.vstack([FACES, CORNERS]), 4 * FACES, 3 * CORNERS, 2 * FACES)
LEAST_OVERLAP = 0.4  # of the most that any shift gives
APART_MM = 10.0  # nearer matches are the same one
THREADS = 2


def best_matches(fixed: Volume, moving: Volume, count: int, coarseness: float = 1.0) -> list[np.ndarray]:
    """Matrices from fixed to moving RAS points, the best first. A spine has several, a vertebra apart."""
    extent_mm = sum(np.multiply(one.values.shape, one.spacing_mm) for one in (fixed, moving))
    spacing = coarseness * max(FINEST_MM, float(np.prod(extent_mm) / MOST_VOXELS) ** (1 / 3))
    fixed, moving = fixed.on_cubes(spacing), moving.on_cubes(spacing)
    # Shifts with too little overlap are of no use, so they may wrap around onto each other.
    spare = (0.75 * LEAST_OVERLAP * np.minimum(fixed.values.shape, moving.values.shape)).astype(int)
    before = np.array(fixed.values.shape) - 1 - spare // 2
    size = [fft.next_fast_len(int(n), real=True) for n in np.add(fixed.values.shape, moving.values.shape) - spare]

    def spectra(volume: Volume) -> np.ndarray:
        counted = ndimage.binary_dilation(volume.body) & ndimage.binary_erosion(volume.seen)
        tensors = edge_tensors(volume, counted)
        extra = np.stack([(tensors**2).sum(axis=0), ndimage.binary_erosion(volume.seen), volume.body])
        return fft.rfftn(np.concatenate([tensors, extra], dtype=np.float32), size, axes=(1, 2, 3))

    second, centre = spectra(moving), fixed.points().mean(axis=1)

    def matches_at(rotation: np.ndarray) -> list[tuple[float, np.ndarray]]:
        turn = np.vstack([np.column_stack([rotation, centre[:3] - rotation @ centre[:3]]), np.eye(4)[3]])
        first = spectra(fixed.onto(fixed, Mapping(np.linalg.inv(turn)))).conj()
        sums = (first[:6] * second[:6]).sum(axis=0), first[6] * second[7], first[7] * second[6], first[8] * second[8]
        product, fixed_power, moving_power, overlap = (fft.irfftn(one, size) for one in sums)
        overlap /= max(overlap.max(), 1)
        # A small overlap agrees well by chance.
        score = product / np.sqrt(fixed_power.clip(1) * moving_power.clip(1)) * np.sqrt(overlap.clip(0))
        score[overlap < LEAST_OVERLAP] = -1
        peaks = []
        for index in np.argpartition(score, -200, axis=None)[-200:]:
            steps = (np.array(np.unravel_index(index, size)) + before) % size - before
            matrix = turn.copy()
            matrix[:3, 3] += (moving.affine @ (*steps, 1) - fixed.affine[:, 3])[:3]
            peaks.append((score.flat[index], matrix))
        return peaks

    found, best = list[tuple[float, np.ndarray]](), np.eye(3)
    for vectors in ROUNDS:
        with ThreadPoolExecutor(THREADS) as pool:
            rotations = Rotation.from_rotvec(vectors, degrees=True).as_matrix() @ best
            found += itertools.chain(*pool.map(matches_at, rotations))
        found.sort(key=lambda one: -one[0])
        best = found[0][1][:3, :3]

    matches: list[np.ndarray] = []
    for _, matrix in found:
        if len(matches) < count and all(np.linalg.norm((matrix - other) @ centre) > APART_MM for other in matches):
            matches.append(matrix)
    return matches
