"""The conventions under which synthetic CTs are scored."""

from dataclasses import dataclass

from synthct.checks import check_choice


@dataclass(frozen=True)
class Profile:
    """PSNR and SSIM clip to ``window_hu`` and take ``peak`` as the range of the data."""

    window_hu: tuple[float, float]
    peak: float
    metrics: tuple[str, ...] = ("mae", "psnr", "ssim")


PROFILES = {
    "synthrad2023": Profile((-1024, 3000), 4024),
    "synthrad2025": Profile((-1024, 3071), 4095, ("mae", "psnr", "ssim", "ms_ssim")),
    "cbct-paper": Profile((-1024, 3000), 3000),
    "mr-paper": Profile((-1000, 3500), 4500),
}
DEFAULT_PROFILE = "synthrad2023"


def get_profile(name: str) -> Profile:
    check_choice("profile", name, PROFILES)
    return PROFILES[name]
