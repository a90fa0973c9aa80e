"""Telling apart the volumes that share one series, such as Dixon's contrasts, echoes or phases."""

import re
from collections import Counter, defaultdict

from synthct.dicom.frames import Frame

# What may tell them apart, in the order of trial, with the start of its part of a name.
TELLING = {
    "ImageType": "",
    "FrameType": "",
    "EchoTime": "TE",
    "EffectiveEchoTime": "TE",
    "EchoNumbers": "echo",
    "InversionTime": "TI",
    "FlipAngle": "flip",
    "DiffusionBValue": "b",
    "KVP": "kV",
    "ConvolutionKernel": "",
    "SeriesDescription": "",
    "TemporalPositionIdentifier": "time",
    "TemporalPositionIndex": "time",
    "StackID": "stack",
    "AcquisitionNumber": "acquisition",
    "TriggerTime": "trigger",
}


def volumes_of(frames: list[Frame]) -> dict[str, list[Frame]]:
    """By name. Frames that are one volume, or that nothing in their headers tells apart, have the name ``""``."""
    volumes = {"": frames}
    for keyword, prefix in TELLING.items():
        if not any(map(_repeats, volumes.values())):
            break
        volumes = {
            "-".join(filter(None, (name, part))): some
            for name, own in volumes.items()
            for part, some in _parted(own, keyword, prefix).items()
        }
    return volumes


def _repeats(frames: list[Frame]) -> bool:
    """An export may hold one volume both as slices and as an enhanced file, which describe it in other words."""
    forms = Counter(frame.header.get("SOPClassUID") for frame in frames)
    return max(forms.values()) > 1.5 * len(_positions(frames))


def _positions(frames: list[Frame]) -> set[tuple[float, ...]]:
    return {tuple(frame.position.round(1).tolist()) for frame in frames}


def _parted(frames: list[Frame], keyword: str, prefix: str) -> dict[str, list[Frame]]:
    """By that attribute, if each of its values has a slice nearly everywhere. Others may differ from slice to slice."""
    groups = defaultdict(list)
    for frame in frames:
        groups[tuple(frame.words(keyword))].append(frame)
    if any(len(_positions(own)) < 0.7 * len(_positions(frames)) for own in groups.values()):
        return {"": frames}
    shared = set.intersection(*map(set, groups))
    named = {_name([word for word in words if word not in shared], prefix): own for words, own in groups.items()}
    if len(named) < len(groups) or (len(groups) > 1 and "" in named):
        return {f"{prefix or 'type'}{number}": groups[words] for number, words in enumerate(sorted(groups), 1)}
    return named


def _name(words: list[str], prefix: str) -> str:
    """Nothing in it needs quotes in a shell."""
    short = (f"{float(word):g}" if re.fullmatch(r"\d+\.\d*", word) else word for word in words)
    name = "-".join(dict.fromkeys(re.sub(r"[^A-Za-z0-9._]+", "_", word)[:24] for word in short if word))
    return prefix + name if name else ""
