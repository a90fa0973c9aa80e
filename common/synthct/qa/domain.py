"""Whether a scan is of the kind that a model was trained on."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import ndimage

from synthct.anatomy.masks import widened
from synthct.dicom.origin import Origin
from synthct.qa import FAIL, NOT_CHECKED, PASS, REVIEW, Finding
from synthct.qa.images import Images
from synthct.training.traces import intensities

HEAD, TRUNK, LIMB = "head", "trunk", "limb"  # what a scan is told to show
NECK, THORAX, BELLY = "neck", "thorax", "abdomen or pelvis"  # and what else a model may be for
WORDS = {
    HEAD: r"head|brain|skull|crani|\bh ?&? ?n\b",
    NECK: r"neck|\bh ?&? ?n\b",
    THORAX: r"thora|chest|lung|breast|trunk",
    BELLY: r"abdom|liver|pancrea|pelvi|prostat|trunk",
    LIMB: r"limb|extremit|\b(leg|arm|thigh|knee)s?\b",
}
WIDEST_HEAD_MM, LEAST_SKULL_MM = 235.0, 30.0
WIDEST_NECK_MM = 170.0
FEW_LUNG, MUCH_LUNG = 0.01, 0.25  # shares of the body
THICKEST_SLICE_MM, SHORTEST_MM = 7.0, 20.0


def body_part(images: Images) -> str:
    """A head has a ring beneath its skin: dark in an MR, and dense in a CBCT."""
    spacing, heads, widths = images.spacing_mm, [], []
    slices = np.flatnonzero(images.outline.sum(axis=(0, 1)) * spacing[:2].prod() > 3000)
    step = max(1, len(slices) // 40)
    for k in slices[::step]:
        widths.append(_width_mm(images, k))
        heads.append(widths[-1] < WIDEST_HEAD_MM and _has_skull(images, k))
    if heads and (np.mean(heads) > 0.5 or sum(heads) * step * spacing[2] >= LEAST_SKULL_MM):
        return HEAD
    return TRUNK if widths and np.median(widths) > WIDEST_HEAD_MM - 15 else LIMB


def _width_mm(images: Images, index: int) -> float:
    body = images.outline[..., index]
    return float(max(np.ptp(np.flatnonzero(body.any(axis=1 - axis))) * images.spacing_mm[axis] for axis in (0, 1)))


def _has_skull(images: Images, index: int) -> bool:
    """Whether most rays from the middle cross one, with even tissue within."""
    body, image, spacing = images.outline[..., index], images.source[..., index], images.spacing_mm[:2]
    angles, radii = np.linspace(0, 2 * np.pi, 36, endpoint=False), np.arange(0, WIDEST_HEAD_MM / 2 + 20)
    directions = np.array([np.cos(angles), np.sin(angles)]) / spacing[:, None]
    centre = np.array(ndimage.center_of_mass(body))[:, None, None]
    skin = (ndimage.map_coordinates(body, centre + directions[..., None] * radii, order=0) * radii).max(axis=1)
    depths = np.arange(2, 40)
    rays = ndimage.map_coordinates(image, centre + directions[..., None] * (skin[:, None] - depths), order=1)
    if images.modality == "cbct":
        brain = np.median(rays[:, -15:]) + 1000
        return bool((rays[:, :22].max(axis=1) + 1000 > 1.25 * brain).mean() > 0.7 and brain > 300)
    outside, inside = np.maximum.accumulate(rays, axis=1), np.median(rays[:, -18:], axis=1, keepdims=True)
    return bool(((rays < 0.8 * outside) & (rays < 0.7 * inside))[:, :22].any(axis=1).mean() > 0.48)


def check_model_fits(
    images: Images, part: str, own_spacing_mm: np.ndarray, model: Mapping[str, Any]
) -> Iterator[Finding]:
    """``model`` is a ``model.json``."""
    slicing = model["slicing"]
    if model.get("faults"):
        yield Finding("model", FAIL, f"The model failed its own validation: {'; '.join(model['faults'])}.")
    yield _check_body_part(images, part, str(model["anatomy"]))

    sides = np.sort(own_spacing_mm)
    # A model that corrects the scan's own voxels needs less of their detail than one that redraws them.
    factor = 2 * pixel_range if (pixel_range := slicing.get("pixel_range", 1)) > 1 else 1.5
    is_coarse = bool(sides[2] > THICKEST_SLICE_MM or sides[1] > max(factor * slicing["spacing_mm"], 2))
    text = f"The voxels are {'×'.join(f'{side:.2g}' for side in own_spacing_mm)} mm"
    yield Finding("spacing", REVIEW if is_coarse else PASS, text + ", which is coarse for this model" * is_coarse + ".")

    if ranges := np.array(model["data"].get("intensities", [])).T.tolist():
        low, high = slicing["window_hu"]
        values = images.source[images.outline & images.seen]
        quartiles = intensities(((values - low) / (high - low) if images.modality == "cbct" else values).clip(0, 1))
        is_like = bool(((0.9 * np.array(ranges[0]) <= quartiles) & (quartiles <= 1.1 * np.array(ranges[1]))).all())
        text = f"The scan's intensities lie {'within' if is_like else 'outside'} those of the model's training."
        figures = dict(zip(("lower_quartile", "median", "upper_quartile"), quartiles.tolist(), strict=True))
        yield Finding("intensities", PASS if is_like else REVIEW, text, figures)
    else:
        yield Finding("intensities", NOT_CHECKED, "The model does not say which intensities it was trained on.")


def _check_body_part(images: Images, part: str, anatomy: str) -> Finding:
    known = {name for name, words in WORDS.items() if re.search(words, anatomy, re.IGNORECASE)}
    shown = {HEAD: "a head", TRUNK: "a trunk", LIMB: "a limb, a neck or a phantom"}[part]
    if not known:
        return Finding("anatomy", NOT_CHECKED, f"The scan looks like {shown}. The model does not say what it is for.")
    possible = {HEAD: {HEAD, NECK}, TRUNK: {THORAX, BELLY}, LIMB: {LIMB}}[part]
    filled = np.flatnonzero(images.body.any(axis=(0, 1)))
    if part != HEAD and filled.size and _width_mm(images, filled[int(0.85 * len(filled))]) < WIDEST_NECK_MM:
        possible.add(NECK)
    if part == TRUNK and images.modality == "cbct" and images.inner.any():
        lung = float((images.sct[images.inner] < -500).mean())
        if not FEW_LUNG < lung < MUCH_LUNG:
            possible.remove(THORAX if lung <= FEW_LUNG else BELLY)
            shown = "an abdomen or a pelvis" if lung <= FEW_LUNG else "a thorax"
    if possible & known:
        return Finding("anatomy", PASS, f"The scan looks like {shown}, and the model is for: {anatomy}.")
    # A thin trunk can pass for a limb, and two legs for a trunk.
    verdict = FAIL if known <= {HEAD, NECK} or part == HEAD else REVIEW
    return Finding("anatomy", verdict, f"The scan looks like {shown}, and the model is for: {anatomy}.")


def check_scan(images: Images, origin: Origin | None, truncation: str, completion: str) -> Iterator[Finding]:
    if (
        truncation
        and not completion
        and (images.drawn & ~widened(images.seen, 8, images.spacing_mm)).sum() > 0.02 * images.body.sum()
    ):
        text = f"The source is truncated: {truncation}. The image goes on beyond it, which cannot be checked."
        yield Finding("truncation", REVIEW, text)
    elif truncation:
        yield Finding("truncation", REVIEW, f"The source is truncated: {truncation}. Dose through that part is wrong.")
    else:
        yield Finding("truncation", PASS, f"The body is whole{f'; {completion}' * bool(completion)}.")
    if (length_mm := images.outline.any(axis=(0, 1)).sum() * images.spacing_mm[2]) < SHORTEST_MM:
        yield Finding("length", REVIEW, f"The scan is only {length_mm:.0f} mm long.", {"mm": length_mm})
    if images.modality == "mr":
        yield _check_distortion(set(origin.marks if origin else ()))


def _check_distortion(marks: set[str]) -> Finding:
    if "DIS3D" in marks and "DISTORTED" not in marks:
        return Finding("distortion", PASS, "The MR is corrected for distortion in 3D.")
    if marks & {"DIS2D", "ND", "DISTORTED"}:
        how = "corrected only within its slices" if "DIS2D" in marks else "not corrected"
        return Finding("distortion", REVIEW, f"The MR's distortion is {how}, so its edges may be millimetres off.")
    return Finding("distortion", NOT_CHECKED, "The MR does not say if its distortion is corrected. Check the protocol.")
