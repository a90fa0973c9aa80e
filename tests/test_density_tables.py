"""A site's table from HU to density, as it is really saved."""

import numpy as np
import pytest

from synthct.dose.tables import read_table
from synthct.errors import Refusal

POINTS = [(-1000, "0.001"), (-480, "0.5"), (0, "1.0"), (230, "1.15"), (1250, "1.8")]


def lines(pattern, points=POINTS):
    return "".join(
        pattern.format(hu=hu, value=value, n=n, mass=float(value) * 1.02) + "\n"
        for n, (hu, value) in enumerate(points, 1)
    )


SAVED = {
    "plain": lines("{hu},{value}").encode(),
    "Excel's, with a mark and empty cells": ("HU,RED,\r\n" + lines("{hu},{value},\r") + ",,\r\n").encode("utf-8-sig"),
    "German Excel's": ("CT-Wert;Dichte [g/cm³]\n" + lines("{hu};{value}").replace(".", ",")).encode("cp1252"),
    "Unicode text": ("HU\tρ\n" + lines("{hu}\t{value}").replace("-", "−")).encode("utf-16"),
    "quoted decimal commas": lines('"{hu}","{value}"').replace(".", ",").encode(),
    "swapped and falling": ("density, HU\n" + lines("{value}, {hu}", POINTS[::-1])).encode(),
    "aligned, with comments": ("# Scanner 2, 120 kV, 2024\n\n" + lines("{hu:6}   {value}")).encode(),
    "with a title": ("Calibration of CT 2\nkV,120\nHU,density\n" + lines("{hu},{value}") + "Measured by us\n").encode(),
    "with other columns": (
        "No,Insert,HU,Mass density,Electron density\n" + lines("{n},Plug A,{hu},{mass},{value}")
    ).encode(),
    "with units": lines("{hu} HU; {value} g/cm3").encode(),
    "in kg/m3": lines("{hu},{value}e3").encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_is_the_same_however_it_was_saved(tmp_path, name):
    (tmp_path / "table.csv").write_bytes(SAVED[name])

    table = read_table(tmp_path / "table.csv", "density")

    assert table(np.array([-1024, -240, 0, 740, 3000])) == pytest.approx([0.001, 0.75, 1, 1.475, 1.8])


def test_one_file_serves_for_photons_and_protons(tmp_path):
    (tmp_path / "both.csv").write_text("HU,RED,SPR\n" + lines("{hu},{value},{mass}"))

    assert [
        read_table(tmp_path / "both.csv", kind)(np.array(0)) for kind in ("density", "stopping power")
    ] == pytest.approx([1, 1.02])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("HU\n-1000\n0\n", "no two columns"),
        (lines("{hu},{value}").replace("1.15", "1.I5"), "Line 4"),
        (lines("{hu},{value}").replace("1.8", "l.8"), "Line 5"),
        (lines("{hu},{value}").replace("1.15", "11.5"), "does not rise"),
        (lines("{hu};{value}").replace("1250", "1.250"), "does not rise"),
        (lines("{hu},{value},{mass}"), "columns 2 and 3"),
        (lines("{hu},{value}", [(hu + 1000, value) for hu, value in POINTS]), "no column of HU"),
        (lines("{hu},{value}e23"), "no column of density"),
        (lines("{hu},{value}", POINTS[1:]), "from air"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(tmp_path, text, cause):
    (tmp_path / "table.csv").write_text(text)

    with pytest.raises(Refusal, match=cause):
        read_table(tmp_path / "table.csv", "density")
