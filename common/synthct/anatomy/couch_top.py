"""The couch's shell, where the patient rests on it. There it looks like skin, but it runs on to both sides."""

import numpy as np

THICKEST_SHELL_MM = 6.0
STRIP_MM = 20.0  # of bare shell, which must show on each side
CLEAR_MM = 3.0  # of air above that


def under_the_body(outline: np.ndarray, dense: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """The voxels of an outline that lie in or beneath a flat shell. The patient may lie on any side.

    Args:
        dense: What is about as dense as tissue, in the outline or not.
    """
    under = np.zeros_like(outline)
    for turns in range(4):
        body, firm, found = (np.rot90(one, turns) for one in (outline, dense, under))
        pixel_mm = spacing_mm[[1, 0]] if turns % 2 else spacing_mm[:2]
        for k in range(outline.shape[2]):
            if (top := _top_rows(body[..., k], firm[..., k], pixel_mm)) is not None:
                found[..., k] |= np.arange(body.shape[1]) >= top[:, None]
    return under & outline


def _top_rows(body: np.ndarray, dense: np.ndarray, pixel_mm: np.ndarray) -> np.ndarray | None:
    """For each column of a slice whose second axis points down, the shell's first row."""
    if not len(rows := np.flatnonzero(body.any(axis=0))):
        return None
    shell, clear = (round(mm / pixel_mm[1]) or 1 for mm in (THICKEST_SHELL_MM, CLEAR_MM))
    band = slice(first := max(0, rows[-1] + 1 - shell - clear), rows[-1] + 2)
    left, right = np.flatnonzero(body[:, band].any(axis=1))[[0, -1]]
    strip = round(STRIP_MM / pixel_mm[0])
    if left < strip or right + strip >= len(body):
        return None
    tops = []
    for bare in (dense[left - strip : left, band], dense[right + 1 : right + 1 + strip, band]):
        starts = bare.argmax(axis=1)  # 0 where there is no shell
        is_level = np.abs(starts - (top := np.median(starts))) <= 1
        if top < clear or (is_level & (starts > 0)).mean() < 0.8:
            return None
        tops.append(first + top)
    return np.asarray(np.interp(np.arange(len(body)), (left - strip / 2, right + strip / 2), tops).round())
