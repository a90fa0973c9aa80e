"""Scoring a translator during training, on whole slices at the model's spacing."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch.nn import functional as F

from scripts.mr2ct import plausibility
from scripts.mr2ct.data import only_cts
from scripts.mr2ct.disentangled import STORED_CODES, Disentangled
from scripts.mr2ct.translator import to_hu
from scripts.mr2ct.volumes import BODY, COUNTED, IMAGE, LABEL, Volume
from synthct.distributed import shared_out
from synthct.inferer import NonFiniteOutput
from synthct.training.stage import Scores, Task
from synthct.training.validation import PICTURE_HU, thinned

CT_SLICES, SLICES_PER_CT = 512, 24  # whichever is more serves for the appearance codes and the tissues' shares
PICTURES = 3


def cuts(volumes: Sequence[Volume]) -> Iterator[tuple[np.ndarray, tuple[slice, ...]]]:
    """Each slice's channels, and the part of it that both modalities cover."""
    for volume in volumes:
        for axis, index in volume.slices:
            yield volume.cut(axis, index), volume.window(axis)


class Validator:
    """A subclass gives ``measure``, which calls ``show`` with the images that it scores."""

    def __init__(self, task: Task) -> None:
        self.task, self.network = task, task.network
        cts = only_cts(task.train)
        self.cts = thinned(cts, max(CT_SLICES, SLICES_PER_CT * len(cts)))
        self.picture = torch.empty(0)

    def measure(self) -> Scores:
        raise NotImplementedError

    def scores(self) -> Scores:
        with torch.no_grad():
            return self.measure()

    def tensor(self, image: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(image)[None, None].to(self.task.options.device)

    def array(self, output: torch.Tensor) -> np.ndarray:
        if not output.isfinite().all():
            raise NonFiniteOutput
        return output[0, 0].cpu().numpy()

    def outputs(
        self, function: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[tuple[np.ndarray, tuple[slice, ...], np.ndarray]]:
        """The validation's ``cuts``, each with what ``function`` makes of it. Several processes share that work."""
        planes = list(cuts(self.task.validation))
        for (plane, part), output in zip(planes, shared_out(lambda cut: function(cut[0]), planes), strict=True):
            yield plane, part, output

    def translate(self, plane: np.ndarray) -> np.ndarray:
        return to_hu(self.array(self.network(self.tensor(plane[IMAGE]))))

    @torch.no_grad()
    def store_codes(self) -> None:
        """Put the training CTs' appearance into the network's weights."""
        if isinstance(network := self.network, Disentangled):
            codes = [
                torch.cat([network.ct.appearance(network.scale.inward(self.padded(plane))) for plane, _ in cuts([ct])])
                for ct in self.cts
            ]
            singles = [one.mean(0) for one in codes[:: max(1, len(codes) // STORED_CODES)][:STORED_CODES]]
            network.ct_codes[: 1 + len(singles)] = torch.stack([torch.cat(codes).mean(0), *singles])
            network.code_count.fill_(1 + len(singles))

    def padded(self, plane: np.ndarray) -> torch.Tensor:
        """A slice's image with sides that every encoder takes."""
        height, width = plane.shape[1:]
        return F.pad(self.tensor(plane[IMAGE]), [0, max(-width % 4, 32 - width), 0, max(-height % 4, 32 - height)])

    def show(self, rows: Sequence[Sequence[np.ndarray]]) -> None:
        """A few of the rows, each an MR and then images in HU, as one picture in 0..1."""
        strips = []
        for mr, *others in (rows[(2 * n + 1) * len(rows) // (2 * PICTURES)] for n in range(PICTURES)):
            images = [mr, *(np.interp(hu, PICTURE_HU, (0, 1)) for hu in others)]
            strips.append(torch.from_numpy(np.concatenate([image.T[::-1] for image in images], 1)).float())
        width = max(strip.shape[1] for strip in strips)
        self.picture = torch.cat([F.pad(strip, [0, width - strip.shape[1]]) for strip in strips])


class ReconstructionValidator(Validator):
    """The error of drawing the held-out MRs again, as a share of their range."""

    def redraw(self, plane: np.ndarray) -> np.ndarray:
        return self.array(self.network.redraw("mr", 2 * self.padded(plane) - 1))[: plane.shape[1], : plane.shape[2]]

    def measure(self) -> Scores:
        errors, blank, rows = [], [], []
        for plane, _, again in self.outputs(self.redraw):
            mr, inside = plane[IMAGE], plane[BODY] > 0.5
            errors.append(np.abs((again + 1) / 2 - mr)[inside])
            blank.append(np.abs(mr[inside] - np.median(mr[inside])))
            rows.append([mr, np.interp(again, (-1, 1), PICTURE_HU)])
        self.show(rows)
        return {"mr_error": float(np.concatenate(errors).mean()), "flat_error": float(np.concatenate(blank).mean())}


class PlausibilityValidator(Validator):
    """Judges the held-out MRs' synthetic CTs without any true CT of theirs."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.spacing_mm = task.slicing.spacing_mm
        slices = ([(to_hu(p[IMAGE][part]), p[BODY][part] > 0.5) for p, part in cuts([ct])] for ct in self.cts)
        self.ct_shares = np.array([plausibility.tissue_shares(one, self.spacing_mm) for one in slices])

    def measure(self) -> Scores:
        self.store_codes()
        slices = [
            plausibility.Translation(plane[IMAGE][part], hu[part], plane[BODY][part] > 0.5)
            for plane, part, hu in self.outputs(self.translate)
        ]
        self.show([(one.mr, one.hu) for one in slices])
        return plausibility.measure(slices, self.ct_shares, self.spacing_mm)


class PairValidator(Validator):
    """The error against the held-out pairs' CTs, inside their masks."""

    def measure(self) -> Scores:
        errors, water, rows = [], [], []
        for plane, _, sct in self.outputs(self.translate):
            ct, inside = to_hu(plane[LABEL]), plane[COUNTED] * plane[BODY] > 0.9
            errors.append(np.abs(sct - ct)[inside])
            water.append(np.abs(ct[inside]))
            rows.append([plane[IMAGE], sct, ct])
        self.show(rows)
        return {"mae": float(np.concatenate(errors).mean()), "water_mae": float(np.concatenate(water).mean())}
