"""The image metrics, for Ignite engines."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from ignite.metrics import Metric
from ignite.metrics.metric import reinit__is_reduced, sync_all_reduce

from synthct.checks import check_choice
from synthct.scoring.metrics import METRICS
from synthct.scoring.profiles import DEFAULT_PROFILE, get_profile


class MaskedMetric(Metric):
    """The mean over cases of ``mae``, ``psnr``, ``ssim`` or ``ms_ssim``, as ``synthct evaluate`` computes it.

    An engine's output is ``(sct, ct, mask)``, or a dictionary with ``pred``, ``label`` and ``mask``: each
    ``(B, 1, I, J, K)`` or one case's ``(1, I, J, K)``, in HU. Cases too thin for SSIM are left out of its mean.
    """

    required_output_keys = ("pred", "label", "mask")
    _state_dict_all_req_keys = ("_sum", "_cases")

    def __init__(
        self, name: str, profile: str = DEFAULT_PROFILE, output_transform: Callable[[Any], Any] = lambda output: output
    ) -> None:
        check_choice("metric", name, METRICS)
        self.metric, self.profile = METRICS[name], get_profile(profile)
        super().__init__(output_transform)

    @reinit__is_reduced
    def reset(self) -> None:
        self._sum, self._cases = 0.0, 0

    @reinit__is_reduced
    def update(self, output: Sequence[torch.Tensor]) -> None:
        volumes = (tensor.as_subclass(torch.Tensor).detach().cpu().reshape(-1, *tensor.shape[-3:]) for tensor in output)
        for sct, ct, mask in zip(*volumes, strict=True):
            value = self.metric(sct.double().numpy(), ct.double().numpy(), (mask > 0).numpy(), self.profile)
            if not math.isnan(value) or not sct.isfinite().all():
                self._sum += value
                self._cases += 1

    @sync_all_reduce("_sum", "_cases")
    def compute(self) -> float:
        return self._sum / self._cases if self._cases else math.nan
