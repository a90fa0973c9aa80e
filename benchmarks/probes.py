"""Things that are put into an axially ordered scan, to see what a model leaves of them."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from synthct.anatomy.body import outline_body
from synthct.geometry import Scan, bounding_box

Model = Callable[[Scan], np.ndarray]

ROD_CONTRAST, ROD_PITCH_MM = 0.08, 36.0
REGION_MM = 70.0
FIELD_MM = 10.0  # the deviation of a Gaussian, about as smooth as the coarse stage's fields


def places_mm(scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    """Of the voxels within their slices, as arrays that broadcast."""
    x, y, _ = np.ix_(*(np.arange(n) * step for n, step in zip(scan.values.shape, scan.spacing_mm, strict=True)))
    return x, y


def with_values(scan: Scan, where: np.ndarray, hu: np.ndarray | float) -> Scan:
    return Scan(np.where(where, hu, scan.values).astype(np.float32), scan.affine)


def rods_kept(model: Model, cbct: Scan, tissue: np.ndarray, width_mm: float, plain: np.ndarray) -> float:
    """The share that is left of a lattice of rods along the patient, which are 8% denser and lighter in turn.

    Args:
        tissue: Where they are measured.
        plain: The model's result without them.
    """
    x, y = (place / ROD_PITCH_MM for place in places_mm(cbct))
    inside = np.hypot(x - x.round(), y - y.round()) * ROD_PITCH_MM <= width_mm / 2
    signs = inside * (-1) ** (x.round() + y.round()) * tissue
    added = ROD_CONTRAST * signs * (cbct.values + 1000)
    return float(((model(Scan(cbct.values + added, cbct.affine)) - plain) * signs).sum() / (added * signs).sum())


def discs_kept(result: np.ndarray, cbct: Scan, ct: np.ndarray, slices: np.ndarray) -> float:
    """The regression slope of the result's detail along the spine on the scan's, within 12 mm of the bodies' axis."""
    spacing, (x, y) = cbct.spacing_mm, places_mm(cbct)
    column = ndimage.gaussian_filter(np.median(ct[..., slices], axis=2).clip(0, 250), 10 / spacing[:2])
    centre = np.unravel_index(column.argmax(), column.shape) * spacing[:2]
    spine = np.hypot(x - centre[0], y - centre[1])[..., 0] < 12
    made, given = (values[spine][:, slices].astype(float) for values in (result, cbct.values))
    made, given = (values - ndimage.gaussian_filter1d(values, 8 / spacing[2]) for values in (made, given))
    return float((made * given).sum() / (given**2).sum())


def enhanced_kidneys(cbct: Scan, ct: Scan) -> np.ndarray:
    """What is thick, beside the spine, and bright in the CT alone: the kidneys' cortex with contrast agent."""
    enhanced = ndimage.binary_erosion((ct.values > 150) & (ct.values < 300), np.ones((3, 3, 1)))
    x, y = (place / place.max() - 0.5 for place in places_mm(ct))
    return np.asarray(enhanced & (np.abs(x) > 0.18) & (y > 0) & (np.hypot(x, y) < 0.4) & (cbct.values > -600))


def with_region(ct: Scan, hu: float) -> tuple[Scan, np.ndarray]:
    """An even cylinder of 70 mm in the body's right half, and its inner part."""
    rows, columns, _ = bounding_box(outline_body(ct))
    centre = np.array([0.65 * rows.start + 0.35 * rows.stop, (columns.start + columns.stop) / 2]) * ct.spacing_mm[:2]
    x, y = places_mm(ct)
    distance = np.broadcast_to(np.hypot(x - centre[0], y - centre[1]), ct.values.shape)
    return with_values(ct, distance < REGION_MM / 2, hu), distance < REGION_MM / 2 - 5


def with_bolus_and_arm(ct: Scan) -> tuple[Scan, dict[str, np.ndarray]]:
    """10 mm of bolus over a gap of 3 mm in front, an arm of 40 mm beside the body, and their inner parts."""
    body, (x, y) = outline_body(ct) & (ct.values > -500), places_mm(ct)
    rows, columns, _ = bounding_box(body)
    middle = np.array([rows.start + rows.stop, columns.start + columns.stop]) / 2 * ct.spacing_mm[:2]
    solid = np.dstack([ndimage.binary_fill_holes(plane) for plane in np.moveaxis(body, 2, 0)])
    height = ndimage.distance_transform_edt(~solid, ct.spacing_mm * (1, 1, 1000))
    in_front = (np.abs(x - middle[0]) < 50) & (y < middle[1])
    from_arm = np.broadcast_to(np.hypot(x - (rows.start * ct.spacing_mm[0] - 28), y - middle[1]), body.shape)
    drawn = with_values(with_values(ct, in_front & (height > 3) & (height <= 13), 0), from_arm < 20, 40)
    return drawn, {"bolus": in_front & (height > 5.5) & (height < 11), "arm": from_arm < 17}


def best_fields(cbct: Scan, ct: Scan, inside: np.ndarray) -> np.ndarray:
    """The scan with the smooth gain and offset that fit its true CT. That leaves noise, streaks, blur and motion."""

    def mean(values: np.ndarray) -> np.ndarray:
        return np.asarray(ndimage.gaussian_filter(values * inside, (*(FIELD_MM / ct.spacing_mm[:2]), 0)))

    weight = mean(np.ones(inside.shape)).clip(1e-6)
    given, true = cbct.values.astype(float), ct.values.clip(-1024, 3071).astype(float)
    own, theirs, product, square = (mean(one) / weight for one in (given, true, given * true, given**2))
    gain = (product - own * theirs) / (square - own**2).clip(1)
    return np.asarray(theirs + gain.clip(0.85, 2.5) * (given - own))
