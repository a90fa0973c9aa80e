"""DICOM spatial registration objects (REG), as a linac saves its online match."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from synthct.dicom.survey import leniently, survey
from synthct.geometry import LPS_TO_RAS


def find_registrations(places: Iterable[Path], fixed_frame: str, moving_frame: str) -> list[np.ndarray]:
    """The rigid matrices, newest first, that take RAS points of one frame of reference into another."""
    headers = {header.get("SOPInstanceUID"): header for place in places for header in survey(place).headers}
    found = []
    with leniently():
        objects = [header for header in headers.values() if header.get("SOPClassUID") == uid.SpatialRegistrationStorage]
        for header in sorted(objects, key=lambda one: f"{one.get('ContentDate')}{one.get('ContentTime')}")[::-1]:
            # Each item leads from its own frame into that of the object.
            items = {item.get("FrameOfReferenceUID"): item for item in header.get("RegistrationSequence") or []}
            if {fixed_frame, moving_frame} <= {*items, header.get("FrameOfReferenceUID")}:
                fixed, moving = (_matrix(items.get(frame)) for frame in (fixed_frame, moving_frame))
                if fixed is not None and moving is not None:
                    found.append(LPS_TO_RAS @ np.linalg.inv(moving) @ fixed @ LPS_TO_RAS)
    return found


def _matrix(item: Dataset | None) -> np.ndarray | None:
    """None unless it is rigid."""
    matrix = np.eye(4)
    try:
        for step in [] if item is None else item.MatrixRegistrationSequence[0].MatrixSequence:
            matrix = np.array(step.FrameOfReferenceTransformationMatrix, dtype=float).reshape(4, 4) @ matrix
    except (AttributeError, IndexError, ValueError):
        return None
    turn = matrix[:3, :3]
    if not (np.allclose(turn.T @ turn, np.eye(3), atol=0.01) and np.linalg.det(turn) > 0):
        return None
    left, _, right = np.linalg.svd(turn)
    matrix[:3, :3] = left @ right
    return matrix
