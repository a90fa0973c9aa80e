"""DICOM: finding a series in a folder, reading it into a volume, and writing a synthetic CT series."""

import sys

# GDCM, which pydicom loads, takes any importable "dl" for a module of Python 2. A user's folder of that name is one.
if "dl" not in sys.modules:
    sys.modules["dl"] = None  # type: ignore[assignment]
    try:
        import gdcm  # noqa: F401
    finally:
        del sys.modules["dl"]
