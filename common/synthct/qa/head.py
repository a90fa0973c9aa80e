"""The anatomy that every head has, in a synthetic CT from an MR."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from synthct.anatomy.tissues import BONE_HU, GAS_HU
from synthct.qa import FAIL, NOT_CHECKED, PASS, REVIEW, Finding
from synthct.qa.eyes import find_eyes
from synthct.qa.images import Images
from synthct.qa.spots import as_sentence, finding_of, spots_in, thick
from synthct.qa.vault import RADII_MM, Vault

NO_HEAD = Finding("local faults", NOT_CHECKED, "In an MR, they are looked for only where it shows the cranial vault.")
SKULL_WITHIN_MM, BRAIN_BELOW_MM = 28.0, 24.0  # of the skin
LEAST_HOLE_CM2, GROSS_HOLE_SHARE = 2.5, 0.4
LEAST_AIR_ML, GROSS_ML = 2.0, 50.0
EYE_MM, MOST_EYE_HU = 8.0, 150
NECK_BELOW_MM, SLAB_MM, LEAST_SPINE_MM2 = 165.0, 20.0, 150.0
# Signals, as shares of the brain's.
VOID_SIGNAL, TISSUE_SIGNAL = 0.2, 0.4
LONGEST_DARK_MM, LEAST_VOID_CM2 = 22.0, 3.0


def check_head(images: Images) -> Iterator[Finding]:
    if (vault := Vault.of(images)) is None or not (brain := vault.beneath_skin(BRAIN_BELOW_MM) & images.body).any():
        yield NO_HEAD
        return
    signal = images.source / max(float(np.median(images.source[brain])), 1e-3)
    yield _check_skull(vault)
    yield _check_brain(images, brain)
    yield _check_eyes(vault, signal)
    yield _check_neck(vault)
    yield _check_void(vault, signal)
    yield _check_against_signal(images, signal, images.inner & ~brain)


def _check_skull(vault: Vault) -> Finding:
    skull = (vault.along(vault.images.sct) > BONE_HU) & (vault.depths_mm < SKULL_WITHIN_MM)
    is_open = np.asarray(~skull.any(axis=-1))
    figures = {"open_share": float(is_open[vault.in_view].mean())}
    if not (places := vault.patches(is_open, "a hole in the skull", LEAST_HOLE_CM2)):
        return Finding("skull", PASS, "The cranial vault is closed.", figures)
    text = f"Unless surgery explains it, bone is missing: {'; '.join(map(str, places))}."
    return Finding("skull", FAIL if figures["open_share"] > GROSS_HOLE_SHARE else REVIEW, text, figures, places)


def _check_brain(images: Images, brain: np.ndarray) -> Finding:
    spots = [
        *spots_in(images, brain & (images.sct < GAS_HU), "air in the brain", LEAST_AIR_ML),
        *spots_in(images, brain & (images.sct > BONE_HU), "bone in the brain"),
    ]
    is_gross = sum(spot.ml for spot in spots) > GROSS_ML
    return finding_of(images, "brain", spots, "The brain holds neither air nor bone.", is_gross)


def _check_eyes(vault: Vault, signal: np.ndarray) -> Finding:
    images = vault.images
    if not (centres := find_eyes(vault, signal)):
        return Finding("eyes", NOT_CHECKED, "They were not found in the MR. Look at them, if they are in view.")
    figures, places = {}, []
    for side, centre in zip(("right", "left"), centres, strict=True):
        squares = sum(offset**2 for offset in images.offsets_mm(centre))
        low, figures[f"{side}_hu"], high = np.percentile(images.sct[squares <= EYE_MM**2], (25, 50, 75)).tolist()
        if abs(worst := max(low, high, key=abs)) > MOST_EYE_HU:
            places.append(images.place(f"the {side} eye is not like water", f"{worst:.0f} HU", centre, 12))
    if places:
        return Finding("eyes", REVIEW, as_sentence("; ".join(map(str, places))), figures, places)
    return Finding("eyes", PASS, f"The eyes read {figures['right_hu']:z.0f} and {figures['left_hu']:z.0f} HU.", figures)


def _check_neck(vault: Vault) -> Finding:
    """The spine lies behind the middle of the head, and the jaw in front of it."""
    images, spacing = vault.images, vault.images.spacing_mm
    x, y, _ = images.offsets_mm(vault.middle)
    zone = (np.abs(x) < 30) & (y > -30) & (y < 70) & images.body
    tissue_mm2, bone_mm2 = (
        mask.sum(axis=(0, 1)) * spacing[:2].prod() for mask in (zone, zone & (images.sct > BONE_HU))
    )
    neck = np.flatnonzero((tissue_mm2 > 3500) & ((vault.top - np.arange(len(tissue_mm2))) * spacing[2] > NECK_BELOW_MM))
    if len(neck) * spacing[2] < SLAB_MM:
        return Finding("spine", NOT_CHECKED, "The neck is not in view.")
    bare = neck[ndimage.uniform_filter1d(bone_mm2[neck], round(SLAB_MM / spacing[2]) or 1) < LEAST_SPINE_MM2]
    figures = {"bare_mm": len(bare) * spacing[2]}
    if not len(bare):
        return Finding("spine", PASS, "The neck has bone at every level.", figures)
    level = bare[len(bare) // 2]
    centre = np.array([*ndimage.center_of_mass(zone[..., level]), level])
    place = images.place(
        "the neck has no spine", f"over {figures['bare_mm']:.0f} mm", centre, max(20, figures["bare_mm"] / 2)
    )
    return Finding("spine", REVIEW, as_sentence(str(place)), figures, [place])


def _check_void(vault: Vault, signal: np.ndarray) -> Finding:
    """The skull is dark too, but thin."""
    depths = vault.depths_mm
    is_dark = (vault.along(signal) < VOID_SIGNAL) & (depths > 0) & (depths < 50)
    is_void = is_dark.sum(axis=-1) * RADII_MM[1] > LONGEST_DARK_MM
    if not (places := vault.patches(is_void, "a signal void", LEAST_VOID_CM2)):
        return Finding("signal void", PASS, "The MR has no void around the brain.")
    text = f"The MR has {'; '.join(map(str, places))}, as metal or a large sinus makes. The HU there are a guess."
    return Finding("signal void", REVIEW, text, {}, places)


def _check_against_signal(images: Images, signal: np.ndarray, compared: np.ndarray) -> Finding:
    """Air and dense bone give no signal."""
    bright = compared & (signal > TISSUE_SIGNAL)
    spots = [
        *spots_in(images, thick(images, bright & (images.sct < -500), 6), "air where the MR shows tissue"),
        *spots_in(images, thick(images, bright & (images.sct > 450), 6), "dense bone where the MR shows soft tissue"),
    ]
    is_gross = any(spot.ml > GROSS_ML for spot in spots)
    return finding_of(
        images, "face and neck", spots, "No air or dense bone lies where the MR shows soft tissue.", is_gross
    )
