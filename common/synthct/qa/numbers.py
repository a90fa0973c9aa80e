"""Whether a synthetic CT's HU are those of a body, and go on from slice to slice."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from synthct.anatomy.masks import widened
from synthct.qa import FAIL, NOT_CHECKED, PASS, REVIEW, Finding
from synthct.qa.domain import HEAD, LIMB
from synthct.qa.images import Images

EVEN_HU_PER_MM, FEWEST_VOXELS = 12.0, 30
AIR_HU, PADDING_HU = (-1060, -950, -850), -1300
# The 5th and 90th percentile of even tissue: fat or brain, and muscle, brain or an organ with contrast agent.
# That agent can raise the second far, but leaves the first.
LOWEST_FAT_HU, LOW_FAT_HU, LOWEST_SOFT_HU = -165, -140, -25
HIGHEST_LOW_HU, NO_FAT_HU, HIGH_SOFT_HU, HIGHEST_SOFT_HU = 70, -45, 105, 200
HIGH_FAT_HU, HIGH_MUSCLE_HU, HIGH_BRAIN_HU = -65, 75, 65
LEAST_BONE_SHARE = 0.003
MOST_FLAT_SHARE, LEAST_FILLED_SHARE = 0.7, 0.3  # of the body in a slice
JUMP_HU, WIDE_JUMP_HU, SMALLEST_SLICE_MM2 = 25, 70, 1500


def check_scale(images: Images) -> Finding | None:
    """A fault of the whole image, beside which the other checks would only tell its consequences."""
    low, middle, high = np.percentile(images.sct[images.outline], (1, 50, 99))
    if high <= -990:
        return Finding("place", FAIL, "The image is empty where the source's body is: it is blank, or lies elsewhere.")
    if 700 < middle < 1400 and np.median(images.sct[~images.outline] if (~images.outline).any() else 0) > -100:
        return Finding("units", FAIL, f"The body reads {middle:.0f}, as if 1000 or 1024 had been added to the HU.")
    if -2 < low < high < 5 and high - low > 0.01:
        return Finding("units", FAIL, f"The body reads {low:z.2f} to {high:z.2f}, which are no HU: perhaps densities.")
    return None


def check_tissues(images: Images, part: str) -> Iterator[Finding]:
    hu, spacing = images.sct, images.spacing_mm
    outside = ~widened(images.outline, 8, spacing) & (hu > PADDING_HU) & (images.seen | ~images.drawn)
    if outside.sum() > 0.05 * images.body.sum():
        air = float(np.percentile(hu[outside], 25))  # a couch and a mattress lie there too
        verdict = FAIL if not AIR_HU[0] <= air <= AIR_HU[2] else REVIEW if air > AIR_HU[1] else PASS
        text = f"Air around the body reads {air:z.0f} HU" + ", and should read about −1000" * (verdict != PASS)
        yield Finding("air", verdict, text + ".", {"hu": air})
    else:
        yield Finding("air", NOT_CHECKED, "Too little air is in view.")

    smooth = ndimage.gaussian_filter(hu, 2 / spacing, mode="nearest")
    slope = ndimage.morphological_gradient(smooth, (3, 3, 1)) / (2 * spacing[0])
    even = smooth[images.inner & (np.abs(smooth) < 300) & (slope < EVEN_HU_PER_MM)]
    if even.size < max(FEWEST_VOXELS, 0.02 * images.inner.sum()):
        if images.inner.sum() > 10 * FEWEST_VOXELS:
            yield Finding("soft tissue", FAIL, "Hardly any of the body has the HU of soft tissue.")
        else:
            yield Finding("soft tissue", NOT_CHECKED, "The scan shows too little of the body.")
        return
    low, middle, high = np.percentile(even, (5, 50, 90)).tolist()
    told, figures = f"{low:z.0f} to {high:z.0f} HU", {"low_hu": low, "median_hu": middle, "high_hu": high}
    bone = hu[images.body & (hu > 200)]
    if high - low < 2 and not bone.size:
        verdict, text = FAIL, f"The body is {middle:z.0f} HU throughout."
    elif part == LIMB and high > HIGH_SOFT_HU and np.median(np.abs(hu - images.source)[images.inner]) < 10:
        verdict, text = REVIEW, f"The image reads {told}, as its source does. That is too high, unless it is a phantom."
    elif low < LOWEST_FAT_HU or high < LOWEST_SOFT_HU:
        verdict, text = FAIL, f"Fat and soft tissue read too low: {told}."
    elif (
        low > HIGHEST_LOW_HU
        or (low > HIGH_FAT_HU and high > HIGHEST_SOFT_HU)
        or (low > NO_FAT_HU and high > HIGH_SOFT_HU)
    ):
        verdict, text = FAIL, f"Fat and soft tissue read too high: {told}."
    else:
        is_raised = low > HIGH_FAT_HU and high > HIGH_MUSCLE_HU
        is_unusual = low < LOW_FAT_HU or high < 5 or high > HIGH_SOFT_HU + 40 or is_raised
        verdict = REVIEW if is_unusual or (part == HEAD and middle > HIGH_BRAIN_HU) else PASS
        text = f"Fat and soft tissue read {told}" + ", which is unusual" * (verdict == REVIEW) + "."
    yield Finding("soft tissue", verdict, text, figures)

    share, dense = bone.size / images.body.sum(), float(np.percentile(bone, 90)) if bone.size else 0.0
    figures = {"share": share, "dense_hu": dense}
    if share < LEAST_BONE_SHARE:
        yield Finding("bone", REVIEW, "The image shows next to no bone.", figures)
    else:
        verdict = PASS if 300 < dense < 2200 and share < 0.45 else REVIEW
        text = f"Bone is {share:.0%} of the body, and its densest tenth is over {dense:.0f} HU."
        yield Finding("bone", verdict, text, figures)


def check_slices(images: Images) -> Iterator[Finding]:
    hu, body, inner, pixel_mm2 = images.sct, images.body, images.inner, images.spacing_mm[:2].prod()
    areas = body.sum(axis=(0, 1))
    full = np.flatnonzero((inner.sum(axis=(0, 1)) * pixel_mm2 > SMALLEST_SLICE_MM2 / 5) & (areas > 0.25 * areas.max()))
    within = ~widened(~body, 4, images.spacing_mm)
    flat = {int(k): np.mean(np.abs((own := hu[..., k][within[..., k]]) - np.median(own)) < 0.25) for k in full}
    # An image of bulk densities is mostly flat in every slice.
    most_flat = MOST_FLAT_SHARE if flat and np.median(list(flat.values())) < 0.2 else 0.999
    blank = [
        k
        for k, share in flat.items()
        if (hu[..., k][body[..., k]] > -950).mean() < LEAST_FILLED_SHARE
        or (share > most_flat and _has_structure(images, k))
    ]
    shown = np.flatnonzero(images.outline.any(axis=(0, 1)))
    gaps = np.setdiff1d(np.arange(shown[0], shown[-1]), shown)
    if blank:
        text = f"{len(blank) * images.spacing_mm[2]:.0f} mm of slices are blank where the source shows the body."
        yield Finding("blank slices", FAIL, text, {"slices": len(blank)})
    if gaps.size:
        text = f"{gaps.size * images.spacing_mm[2]:.0f} mm of slices within the body are blank in the source itself."
        yield Finding("blank slices of the source", REVIEW, text, {"slices": gaps.size})

    # Where bone comes into a slice, the voxels beside it change too. A jump changes nearly all of them alike.
    soft, jumps = inner & ndimage.minimum_filter1d(np.abs(hu) < 300, 3, axis=2), [0.0]
    for k in full[np.isin(full + 1, full)]:
        if (both := soft[..., k] & soft[..., k + 1]).sum() * pixel_mm2 > SMALLEST_SLICE_MM2:
            lower, upper = np.percentile((hu[..., k + 1] - hu[..., k])[both], (30, 70))
            jumps.append(float(max(lower, -upper, 0)))
    if len(jumps) == 1:
        yield Finding("jumps", NOT_CHECKED, "No two neighbouring slices share enough soft tissue.")
        return
    verdict = FAIL if (jump := max(jumps)) > WIDE_JUMP_HU else REVIEW if jump > JUMP_HU else PASS
    text = (
        f"From one slice to the next, soft tissue {'changes' if verdict == PASS else 'jumps'} by up to {jump:.0f} HU."
    )
    yield Finding("jumps", verdict, text, {"hu": jump})


def _has_structure(images: Images, index: int) -> bool:
    return bool(np.ptp(images.source[..., index][images.inner[..., index]]) > (0.3 if images.modality == "mr" else 150))
