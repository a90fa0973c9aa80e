"""The three files that make a packed bundle a MONAI Deploy application too."""

from collections.abc import Mapping
from typing import Any

import yaml

MAIN = '''"""A MONAI Deploy application: ``synthct deploy``, with any site.yaml and rules.json that lie here."""

import sys
from pathlib import Path

from synthct.cli import main

FILES = {{"--site": Path(__file__).with_name("site.yaml"), "--rules": Path(__file__).with_name("rules.json")}}

if __name__ == "__main__":
    found = [f"{{option}}={{path}}" for option, path in FILES.items() if path.is_file()]
    sys.exit(main(["deploy", "{modality}", *found, *sys.argv[1:]]))
'''


def application_files(modality: str, metadata: Mapping[str, Any]) -> dict[str, bytes]:
    versions = {"monai": metadata["monai_version"], "torch": metadata["pytorch_version"]}
    versions |= {"numpy": metadata["numpy_version"], **metadata["required_packages_version"]}
    manifest = {
        "application": {
            "title": metadata["name"],
            "version": metadata["version"],
            "input-formats": ["file"],
            "output-formats": ["file"],
            "pip-packages": ["highdicom"],  # the SDK's operators import it
        },
        "resources": {"cpu": 2, "gpu": 0, "memory": "8Gi"},
    }
    return {
        "__main__.py": MAIN.format(modality=modality).encode(),
        "app.yaml": yaml.safe_dump(manifest).encode(),
        "requirements.txt": "".join(f"{name}=={version}\n" for name, version in versions.items()).encode(),
    }
