"""``synthct pack``."""

import json
import zipfile
from pathlib import Path
from typing import Any

import synthct
from synthct import jobs
from synthct.errors import Refusal
from synthct.files import check_output, read_bytes, read_json, sha256, written_whole
from synthct.model_files import DESCRIPTION, WEIGHTS, find_model, refuse_foreign
from synthct.packing.about import card_of, filled_metadata, standalone
from synthct.packing.application import application_files
from synthct.settings import Config, read_config
from synthct.shipped import BUNDLES, bundle_dir

BUNDLE_FILES = ("LICENSE", "configs/*.yaml", "configs/logging.conf", "scripts/**/*.py")
PACKAGE_FILES = ("**/*.py", "**/*.json", "**/templates/*", "py.typed")
# monai.bundle.load imports nothing of a bundle's and tells it no path, so only its caller shows where it lies.
FIND_ITSELF = (
    "$[sys.path.append(str(one.frame.f_locals['self'].config_root_path.resolve().parent)) for one in "
    "__import__('inspect').stack(0) if type(one.frame.f_locals.get('self')).__name__ == 'ConfigWorkflow'][:1]"
)


def pack(bundle: str, folder: Path, model: Path | None, overwrite: bool) -> None:
    """Write ``BUNDLE.zip`` and its checksum. The same bundle and model give the same bytes, anywhere."""
    root = _bundle_root(bundle)
    metadata, inference = read_json(root / "configs/metadata.json"), read_config(root / "configs/inference.yaml")
    modality = inference["model"]["modality"]
    source, description = find_model(model or root, modality)
    refuse_foreign(model or root, description, "packed")
    if description.get("faults"):
        raise Refusal(f"The model in {source} failed validation: {'; '.join(description['faults'])}. Pack another.")
    archive, checksum = folder / f"{root.name}.zip", folder / f"{root.name}.zip.sha256"
    for path in (archive, checksum):
        check_output(path, overwrite, [model])
    jobs.component("network_def", modality, [model or root], settings={"device": "cpu"})  # or refuse the weights

    package = Path(synthct.__file__).parent
    contents = _read(root, BUNDLE_FILES)
    contents |= {f"synthct/{name}": content for name, content in _read(package, PACKAGE_FILES, "bundles").items()}
    contents |= {f"models/{name}": read_bytes(source / name) for name in (WEIGHTS, DESCRIPTION)}
    if description["weights_sha256"] == metadata.get("weights_sha256"):  # the other shipped models go along
        contents |= _read(root, (f"models/*/{WEIGHTS}", f"models/*/{DESCRIPTION}"))
    contents |= _about(root, metadata, description) | _for_load(inference) | application_files(modality, metadata)
    with written_whole(checksum) as staged_checksum, written_whole(archive) as staged:
        _write_zip(staged, {f"{root.name}/{name}": content for name, content in contents.items()})
        staged_checksum.write_bytes(f"{sha256(staged)}  {archive.name}\n".encode())
    print(archive, checksum, sep="\n")


def _bundle_root(bundle: str) -> Path:
    for modality, name in BUNDLES.items():
        if bundle in (modality, name):
            return bundle_dir(modality)
    if not (Path(bundle) / "configs" / "inference.yaml").is_file():
        raise Refusal(f"There is no bundle {bundle}. Choose from {', '.join(BUNDLES.values())}, or name a copy of one.")
    return Path(bundle).resolve()


def _read(root: Path, patterns: tuple[str, ...], left_out: str = "") -> dict[str, bytes]:
    """Only what the patterns name, so that no stray scan or log goes along."""
    places = {path.relative_to(root) for pattern in patterns for path in root.glob(pattern) if path.is_file()}
    return {
        place.as_posix(): (root / place).read_bytes()
        for place in places
        if place.parts[0] != left_out and not any(part.startswith(".") for part in place.parts)
    }


def _about(root: Path, metadata: dict[str, Any], description: dict[str, Any]) -> dict[str, bytes]:
    """The metadata and the model card. A bundle's own are about the shipped weights."""
    if description["weights_sha256"] == metadata.get("weights_sha256"):
        card = standalone((root / "docs" / "README.md").read_text(encoding="utf-8"))
        pictures = _read(root, ("docs/phantom.png",))
    else:
        metadata, pictures = filled_metadata(metadata, description), {}
        card = card_of(root.name, metadata, description)
    return pictures | {"configs/metadata.json": _json(metadata), "docs/README.md": card.encode()}


def _for_load(inference: Config) -> dict[str, bytes]:
    """``monai.bundle.load`` reads train.json or inference.json, and fills whatever network they define, unchecked."""
    config = {"initialize": [FIND_ITSELF], **inference}
    without_job = {name: value for name, value in config.items() if name != "job"} | {"training": "%run"}
    return {"configs/inference.json": _json(config), "configs/train.json": _json(without_job)}


def _json(content: Any) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def _write_zip(path: Path, contents: dict[str, bytes]) -> None:
    """Without compression, whose bytes differ between zlib's versions and which weights hardly gain from."""
    with zipfile.ZipFile(path, "w") as archive:
        for name in sorted(contents):
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            archive.writestr(entry, contents[name])
