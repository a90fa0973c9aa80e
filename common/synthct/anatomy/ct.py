"""Where the patient is in a true CT, whose HU can be trusted. It is axially ordered."""

import numpy as np

from synthct.anatomy.body import outline_body
from synthct.anatomy.calibration import looks_like_ct, require_hu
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
    return body_around(outline_body(scan) & (scan.values > -500), scan.spacing_mm)
