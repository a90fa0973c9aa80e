"""How a model wants scans cut and scaled. It is part of ``model.json``."""

from collections.abc import Iterable
from dataclasses import dataclass

from synthct.checks import check_choice, check_number
from synthct.errors import Refusal

PLANES = ("sagittal", "coronal", "axial")  # across the first, second and third axis of an LPS volume
CUBIC_WINDOW_HU = (-1000, 3500)


@dataclass(frozen=True)
class Slicing:
    """How scans in HU are presented to a network: as their own axial slices.

    Attributes:
        spacing_mm: The pixel size in plane.
        window_hu: The HU that map to 0 and 1.
        crop_pixels: The side of a training crop. Smaller slices are padded to it with air.
        plane: The slice plane.
        pixel_range: Above 1, the network corrects the scan's own voxels. Pixels within this factor of ``spacing_mm``
            are taken as they are. Others are resampled, and the result gets back all the detail which that removed.
    """

    spacing_mm: float
    window_hu: tuple[float, float]
    crop_pixels: int
    plane: str = "axial"
    pixel_range: float = 1.0

    def __post_init__(self) -> None:
        check_number("spacing_mm", self.spacing_mm, 0.2, 20)
        check_number("pixel_range", self.pixel_range, 1, 2)
        check_number("crop_pixels", self.crop_pixels, 16, 1024, whole=True)
        if self.crop_pixels % 8:
            raise Refusal(f"crop_pixels is {self.crop_pixels}. Give a multiple of 8.")
        if len(self.window_hu) != 2 or self.window_hu[0] != -1024 or not self.window_hu[1] >= 1000:
            raise Refusal(f"window_hu is {self.window_hu}. It runs from air, −1024, to at least 1000.")
        object.__setattr__(self, "window_hu", tuple(self.window_hu))

    @property
    def crop_area(self) -> int:
        return self.crop_pixels**2

    @property
    def keeps_detail(self) -> bool:
        return self.pixel_range > 1

    def takes_as_is(self, scan_mm: Iterable[float]) -> bool:
        """Whether the pixels of an axially ordered scan with that spacing need no resampling."""
        least, most = self.spacing_mm / self.pixel_range, self.spacing_mm * self.pixel_range
        return self.keeps_detail and all(least <= side <= most for side in list(scan_mm)[:2])

    def pixel_mm(self, scan_mm: Iterable[float]) -> float:
        """The size of the pixels that the network gets of such a scan."""
        across, down, *_ = sides = list(scan_mm)
        return float(across + down) / 2 if self.takes_as_is(sides) else self.spacing_mm


@dataclass(frozen=True)
class CubicSlicing:
    """How MRs are presented to a network: resampled to cubes along the patient's axes, and cut in any plane.

    Attributes:
        spacing_mm: The side of a cube.
        planes: With several, the network runs on each, and a voxel gets the median.
        crop_pixels: The sides of a training crop. In a sagittal one, the first runs from front to back.
        mr_top: The signal that maps to 1. By default it is each scan's own, so that its scale does not matter.
        window_hu: The HU that map to 0 and 1.
    """

    spacing_mm: float
    planes: tuple[str, ...]
    crop_pixels: tuple[int, int]
    mr_top: float | None = None
    window_hu: tuple[float, float] = CUBIC_WINDOW_HU

    def __post_init__(self) -> None:
        check_number("spacing_mm", self.spacing_mm, 0.4, 20)
        for plane in self.planes or [""]:
            check_choice("A plane", plane, PLANES)
        sides = tuple(self.crop_pixels) * (2 if len(self.crop_pixels) == 1 else 1)
        for side in sides:
            check_number("A side of crop_pixels", side, 16, 1024, whole=True)
        if len(sides) != 2 or sides[0] % 4 or sides[1] % 4:
            raise Refusal(f"crop_pixels is {list(self.crop_pixels)}. Give one or two multiples of 4.")
        if self.mr_top is not None:
            check_number("mr_top", self.mr_top, 1e-9)
        object.__setattr__(self, "planes", tuple(plane for plane in PLANES if plane in self.planes))
        object.__setattr__(self, "crop_pixels", sides)
        object.__setattr__(self, "window_hu", tuple(self.window_hu))

    @property
    def crop_area(self) -> int:
        return self.crop_pixels[0] * self.crop_pixels[1]


AnySlicing = Slicing | CubicSlicing
