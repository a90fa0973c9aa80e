"""Where the patient is in a true CT, whose HU can be trusted. It is axially ordered."""

import numpy as np

from synthct.anatomy.body import outline_parts
from synthct.anatomy.calibration import looks_like_ct, require_hu
from synthct.anatomy.masks import fill_holes
from synthct.anatomy.mr import body_around
from synthct.errors import Refusal
from synthct.geometry import Scan


def require_ct(scan: Scan) -> None:
    if not looks_like_ct(scan):
        raise Refusal("The scan looks like an MR, not a CT. Give CTs in HU.")
    require_hu(scan)


def outline_ct(scan: Scan) -> np.ndarray:
    """Tighter than ``outline_body``, which must allow for skin that fades, and so keeps some padding and couch."""
    require_ct(scan)
    if scan.is_slice:
        return body_around(scan.values > -500, scan.spacing_mm)
    bulk, beside = outline_parts(scan)
    body = body_around(bulk & (scan.values > -500), scan.spacing_mm)
    if (slices := beside.any(axis=(0, 1))).any():
        # Half of a thin bolus's voxels are partly air, so it is allowed less.
        body[..., slices] = fill_holes(body[..., slices] | (beside[..., slices] & (scan.values[..., slices] > -700)))
    return body
