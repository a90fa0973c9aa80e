"""Whether a synthetic CT shows its source's anatomy, in the same place."""

from collections.abc import Iterator, Sequence

import numpy as np

from synthct.anatomy.masks import widened
from synthct.qa import FAIL, NOT_CHECKED, PASS, REVIEW, Finding
from synthct.qa.edges import edge_agreement
from synthct.qa.images import Images
from synthct.qa.left_out import check_left_out
from synthct.qa.skin import check_skin
from synthct.qa.spots import Spot, finding_of, spots_in

LEAST_DICE, MOST_STRAY_SHARE, STRAY_MM = 0.85, 0.01, 4.0
FAINT_SIGNAL = 0.2
LEAST_AGREEMENT, LOW_AGREEMENT, OWN_AGREEMENT = 0.09, 0.15, 0.28
LEAST_IN_A_HEAD = 0.25  # any two skulls are somewhat alike
MIRROR_GAIN, SHIFT_GAIN = 1.1, 0.03
LEAST_INNER_ML, LEAST_LUMP_ML = 2.0, 3.0
MIRRORS = ("left and right", "front and back", "head and feet")


def check_outline(images: Images) -> Iterator[Finding]:
    body, drawn, spacing = images.body, images.drawn & images.judged, images.spacing_mm
    if images.modality == "mr":  # its outline may hold noise, which is no tissue
        body = body & (drawn | (images.source > FAINT_SIGNAL))
    dice = 2 * (body & drawn).sum() / max(body.sum() + drawn.sum(), 1)
    missing, added = body & ~widened(drawn, STRAY_MM, spacing), drawn & ~widened(body, STRAY_MM, spacing)
    figures = {"dice": dice, "missing_ml": images.ml(missing), "added_ml": images.ml(added)}
    told = f"{figures['missing_ml']:.0f} ml of the body is missing, and {figures['added_ml']:.0f} ml is added"
    if dice < LEAST_DICE:
        yield Finding("outline", FAIL, f"The outline is not the source's: {told}.", figures)
    elif (missing | added).sum() > MOST_STRAY_SHARE * body.sum():
        yield Finding("outline", REVIEW, f"The outline differs from the source's: {told}.", figures)
    elif lumps := _lumps(images, missing, added):
        yield finding_of(images, "outline", lumps, "")
    else:  # which proves nothing of our own results, since they are cut to that outline
        yield check_skin(images)

    if (beyond := float((~images.covered)[images.outline].mean())) > MOST_STRAY_SHARE:
        text = f"{beyond:.0%} of the source's body lies beyond the image's edges."
        yield Finding("extent", FAIL if beyond > 0.5 else REVIEW, text, {"share": beyond})
    if (masked := images.outline & images.seen & images.covered & ~widened(images.judged, 6, spacing)).any():
        air, share = masked & (images.sct < -900), masked.sum() / images.outline.sum()
        text = (
            f"{share:.0%} of the body lies outside the mask and is not checked. {images.ml(air):.0f} ml of that is air."
        )
        yield Finding(
            "mask", REVIEW if air.sum() > MOST_STRAY_SHARE * body.sum() else NOT_CHECKED, text, {"share": share}
        )
    if images.modality == "cbct":
        yield check_left_out(images)


def _lumps(images: Images, missing: np.ndarray, added: np.ndarray) -> list[Spot]:
    """Both masks begin some way from the skin, and so hold less than all of a lump."""
    added = added & (images.sct > -500)
    if images.modality == "cbct":  # a couch that the source shows too is no fault
        added &= images.source < -500
    return [
        *spots_in(images, missing, "tissue is missing", LEAST_LUMP_ML),
        *spots_in(images, added, "tissue is added", LEAST_LUMP_ML),
    ]


def check_structure(images: Images, most_shift_mm: float, is_rigid: bool) -> Iterator[Finding]:
    if images.ml(images.inner) < LEAST_INNER_ML:
        yield Finding("structure", REVIEW, "The scan shows too little of the body to check its structure.")
        return
    source = images.source.clip(0, 1.2) if images.modality == "mr" else images.source.clip(-1000, 1000) / 1000
    found = edge_agreement(source, images.sct.clip(-1000, 1000) / 1000, images.inner, images.spacing_mm)
    shift_mm, axis = float(np.linalg.norm(found.shift_mm)), int(np.argmax(found.mirrored))
    figures = {"agreement": found.in_place, "best_shifted": found.best, "best_mirrored": found.mirrored[axis]}
    figures |= dict(zip(("shift_left_mm", "shift_back_mm", "shift_up_mm"), found.shift_mm.tolist(), strict=True))
    room = min(found.in_place, 1 - found.in_place)  # an agreement that is nearly perfect can gain but little
    is_shifted = shift_mm > most_shift_mm and found.best - found.in_place > SHIFT_GAIN * room
    # An image that was made from this scan agrees far better than another day's, whose best fit is uncertain
    # along the patient: limbs look alike from slice to slice, and breathing moves organs against the spine.
    is_along = np.hypot(*found.shift_mm[:2]) <= most_shift_mm
    is_unsure = not is_rigid and found.best < (OWN_AGREEMENT if is_along else LOW_AGREEMENT)
    if found.mirrored[axis] > max(MIRROR_GAIN * found.best, LEAST_AGREEMENT):
        verdict, text = FAIL, f"The image is mirrored: it fits the source better with {MIRRORS[axis]} swapped."
    elif found.best < (LEAST_IN_A_HEAD if is_rigid else LEAST_AGREEMENT):
        verdict, text = FAIL, f"The inner structure is not the source's (agreement {found.best:.2f})."
    elif is_shifted and is_unsure:
        verdict, text = REVIEW, f"The anatomy seems to be another day's, and fits best {shift_mm:.0f} mm away."
    elif is_shifted:
        verdict, text = FAIL, f"The anatomy is shifted by {shift_mm:.1f} mm against the source."
    elif found.best < LOW_AGREEMENT:
        verdict, text = REVIEW, f"The inner structure follows the source only weakly (agreement {found.best:.2f})."
    else:
        verdict, text = (
            PASS,
            f"The inner structure is the source's (agreement {found.best:.2f}), {shift_mm:.1f} mm off.",
        )
    yield Finding("structure", verdict, text, figures)
    if images.modality == "mr":
        yield from _check_signal(images)


def _check_signal(images: Images) -> Iterator[Finding]:
    """Air and dense bone are dark in an MR."""
    void, soft = (
        images.inner & images.drawn & part
        for part in ((images.sct < -600) | (images.sct > 800), np.abs(images.sct) < 200)
    )
    if void.sum() > 0.02 * images.inner.sum() and soft.any():
        ratio = float(images.source[void].mean() / max(images.source[soft].mean(), 0.01))
        text = f"Under air and dense bone, the MR has {ratio:.0%} of soft tissue's signal"
        verdict = FAIL if ratio > 1.2 else REVIEW if ratio > 0.85 else PASS
        yield Finding(
            "contrast", verdict, text + ", so the contrast is inverted" * (verdict == FAIL) + ".", {"ratio": ratio}
        )


def is_same_day(structure: Sequence[Finding]) -> bool:
    """Whether the image agrees with the scan as one does that was made from it."""
    return structure[0].figures.get("agreement", 0) > OWN_AGREEMENT
