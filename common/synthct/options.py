"""The commands and their options, as users type them."""

import argparse
import os
from pathlib import Path
from typing import Any, NoReturn

from synthct import __version__
from synthct.errors import Refusal
from synthct.scoring.profiles import DEFAULT_PROFILE, PROFILES
from synthct.shipped import BUNDLES, MODELS, NETWORKS

MODALITIES = list(BUNDLES)
SCAN = "a DICOM folder, or a NIfTI, MetaImage or NRRD file"
FILE = "ends in .nii.gz, .nii, .mha or .nrrd"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refusal(f"{message}. See {self.prog} --help.")


def parser() -> Parser:
    root = Parser(prog="synthct", description="Synthetic CT for radiotherapy. For research only.")
    root.add_argument("--version", action="version", version=f"synthct {__version__}")
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, about: str) -> Any:
        added = commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.", allow_abbrev=False)
        added.set_defaults(command=name)
        return added.add_argument

    def add_device(add: Any) -> None:
        add("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")

    def add_shared(add: Any) -> None:
        add("--air-value", type=float, metavar="N", help="the CBCT's value for air, if it cannot be told")
        add_device(add)

    def add_input(add: Any, about: str = SCAN) -> None:
        add("input", type=Path, metavar="INPUT", help=about)
        add("--series", metavar="NUMBER|UID", help="which of INPUT's DICOM series, if it holds several")

    def add_registration(add: Any) -> None:
        add("--ct-series", metavar="NUMBER|UID", help="which of the CT folder's series")
        add("--registration", type=Path, metavar="FILE", help="a DICOM REG to start from (default: any with the scans)")
        add("--min-quality", type=float, metavar="X", help="the bar for a registration, from 0 to 1")

    def add_model(add: Any, about: str) -> None:
        add("--model", type=Path, action="append", default=[], metavar="DIR", help=about)

    def add_models(add: Any, about: str) -> None:
        add_model(add, f"{about}: a folder, a zip, or for cbct {' or '.join(MODELS)}; repeat for an ensemble")
        methods = ["weighted", "mean", "weighted_per_model"]
        add("--ensemble", choices=methods, default="weighted", help="(default: weighted)")

    def add_recipe(add: Any) -> None:
        add("--minutes", type=float, metavar="N", help="fit each model's whole recipe into this time")
        add("--max-steps", type=int, metavar="N", help="cap each stage")
        add("--seed", type=int, metavar="N")
        add("--vgg-file", type=Path, metavar="FILE", help="cbct: VGG16 for the perceptual loss (default: download it)")
        add("--config", type=Path, action="append", default=[], metavar="YAML", help="replaces settings of train.yaml")
        add("--set", action="append", default=[], metavar="NAME=VALUE", help="one such setting")
        add_shared(add)

    add = command("demo", "run the shipped models on phantoms, and draw the results")
    add("-o", "--output", type=Path, required=True, metavar="DIR")
    add("--case", type=Path, metavar="DIR", help="a folder with ct.* and cbct.* or mr.*, in place of the phantoms")
    add("--model", type=Path, action="append", metavar="DIR", help="in place of the shipped one")
    add("--overwrite", action="store_true", help="replace an earlier demo's files")

    add = command("predict", "make a synthetic CT")
    add("modality", choices=MODALITIES)
    add_input(add)
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=f"a folder for DICOM, or a file that {FILE}")
    add_models(add, "in place of the shipped one")
    add("--appearance-codes", type=int, metavar="N", help="mr: an ensemble over N of each model's CT appearances")
    add("--mask", type=Path, help="outside it the result is air (default: the body's outline)")
    add("--planning-ct", type=Path, metavar="CT", help="cbct: fill in from this CT what the CBCT did not see")
    add_registration(add)
    add("--site", type=Path, metavar="YAML", help="the site's equipment attributes, tolerances and acceptances")
    add("--no-qa", dest="qa", action="store_false", default=None, help="skip the checks; a series then says UNCHECKED")
    for name, metavar in {"id": "ID", "name": "FAMILY^GIVEN", "position": "HFS|FFS|..."}.items():
        add(f"--patient-{name}", metavar=metavar, help="for a DICOM result, if INPUT does not state it")
    add_shared(add)
    add("--overwrite", action="store_true", help="replace OUT if it exists")

    add = command("check", "judge a synthetic CT against its source, without a true CT")
    add("sct", type=Path, metavar="SCT", help="a synthetic CT from any tool, or a folder of them")
    add("--source", type=Path, required=True, metavar="INPUT", help="its CBCT or MR, or the folder of their cases")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="for report.html, .json and .csv")
    add("--modality", choices=MODALITIES, help="what the source should be (default: what it is)")
    add("--series", metavar="NUMBER|UID", help="which of the source's DICOM series, if its folder holds several")
    add("--sct-series", metavar="NUMBER|UID", help="the same for SCT")
    add_model(add, "that made it, to see if it suits the scan")
    add("--mask", type=Path, help="outside it, the synthetic CT need not follow the source")
    add("--planning-ct", type=Path, metavar="CT", help="compare HU and path lengths with this CT")
    add_registration(add)
    add("--site", type=Path, metavar="YAML", help="the site's tolerances")
    add("--air-value", type=float, metavar="N", help="the CBCT's value for air, if it cannot be told")
    add("--overwrite", action="store_true", help="replace an earlier report")

    add = command("commission", "judge a model by HU and dose, on patients who have a true CT")
    add_models(add, "a model, or the folder that synthct bundle prints")
    add("--sct", type=Path, metavar="DIR", help="in place of --model: another tool's synthetic CTs of the cases")
    add(
        "--data",
        type=Path,
        required=True,
        metavar="DIR",
        help="a case, or a folder of them, each with ct and cbct or mr",
    )
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="for report.html, .json and .csv")
    add("--modality", choices=MODALITIES, help="if the cases have both")
    add("--site", type=Path, metavar="YAML", help="the site's tolerances")
    add("--density-table", type=Path, metavar="CSV", help="HU to density, for photons (default: a generic curve)")
    add("--stopping-power-table", type=Path, metavar="CSV", help="the same for protons and path lengths")
    add("--grid-mm", type=float, metavar="X", help="of the dose (default: 2 in a head, and otherwise 3)")
    add("--no-dose", dest="with_dose", action="store_false", help="give the images' figures and path lengths alone")
    add_shared(add)
    add("--overwrite", action="store_true", help="replace an earlier report")

    add = command("accept", "record a physicist's acceptance of a commissioning")
    add("folder", type=Path, metavar="DIR", help="that synthct commission wrote")
    add("--physicist", required=True, metavar="NAME")
    add("--overwrite", action="store_true", help="replace an earlier acceptance")

    add = command("convert", "write a scan as one file, in its true values and position")
    add_input(add)
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=FILE)
    add("--overwrite", action="store_true", help="replace OUT if it exists")

    add = command("prepare", "make training pairs: register, outline and crop")
    add("modality", choices=MODALITIES)
    add_input(add, f"{SCAN}; without --ct, a folder of patients")
    add("--ct", type=Path, help="the CT, which is the one that is moved")
    add("-o", "--output", type=Path, required=True, metavar="OUT", help="the case's folder, or the cohort's")
    add("--deface", action="store_true", help="remove the face of a head")
    add("--deformable", action="store_true", help="deform the CT too, after the rigid registration")
    add_registration(add)
    add("--key", type=Path, metavar="CSV", help="for a cohort: write which scans became which case, outside OUT")
    add("--overwrite", action="store_true", help="do cases again that are already there")

    add = command("simulate", "make a training pair from a CT alone, with a simulated CBCT")
    add("input", type=Path, metavar="CT", help=SCAN)
    add("--series", metavar="NUMBER|UID", help="which of the folder's DICOM series, if it holds several")
    add("-o", "--output", type=Path, required=True, metavar="CASE", help="the case's folder")
    add("--seed", type=int, default=0, metavar="N", help="draws the scanner and its faults (default: 0)")
    add("--severity", type=float, default=1.0, metavar="X", help="multiplies the faults, from 0.1 to 2 (default: 1)")
    add("--overwrite", action="store_true", help="replace a simulated case that is already there")

    add = command("train", "train a model on your own cases")
    add("modality", choices=MODALITIES)
    add("--data", type=Path, metavar="DIR", help="a folder of cases or of loose scans, or a SynthRAD download")
    add("--mr-data", type=Path, metavar="DIR", help="mr: a folder of MRs")
    add("--ct-data", type=Path, metavar="DIR", help="a folder of CTs of any people; cbct simulates CBCTs from them")
    add("-o", "--output", type=Path, required=True, metavar="RUN", help="a new folder; afterwards it is a --model")
    presets = "as shipped: general (cbct), head (mr); from the shipped model: adapt"
    add("--preset", metavar="NAME", help=f"small (default on a CPU), paper (on a GPU); {presets}")
    networks = "; ".join(f"{modality}: {', '.join(names)}" for modality, names in NETWORKS.items())
    add("--network", metavar="NAME", help=f"{networks} (default: the preset's)")
    add("--resume", action="store_true", help="continue RUN with the settings that it began with")
    add_recipe(add)

    add = command("table", "train and score every row of a paper's table on your own pairs")
    add("modality", choices=MODALITIES)
    add("--data", type=Path, required=True, metavar="DIR", help="a folder of cases, or a SynthRAD download")
    add(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="a new folder, for the table and each row's run"
    )
    add("--test", nargs="+", default=[], metavar="CASE", help="the cases to score (default: a fifth of the patients)")
    add("--preset", choices=["small", "paper"], help="(default: small on a CPU, paper on a GPU)")
    add("--resume", action="store_true", help="continue OUT; give the same options again")
    add_recipe(add)

    add = command("evaluate", "score synthetic CTs against true ones")
    add("sct", type=Path, metavar="SCT", help="a synthetic CT, or a folder of them")
    add("--ct", type=Path, required=True, help="the true CT, or a folder of cases")
    add("--mask", type=Path, help="where to score: a file, or a folder of cases (default: a case's own, or everywhere)")
    add("--profile", choices=list(PROFILES), default=DEFAULT_PROFILE, help=f"(default: {DEFAULT_PROFILE})")
    add("--json", action="store_true", help="print JSON")
    add("-o", "--output", type=Path, metavar="DIR", help="also write scores.csv and summary.json here")
    add("--overwrite", action="store_true", help="replace those two files")

    add = command("pack", "make a self-contained zip of a bundle, and its checksum")
    add("bundle", metavar="BUNDLE", help=f"{', '.join(BUNDLES.values())}, or their modality, or a copy's folder")
    add("-o", "--output", type=Path, required=True, metavar="DIR")
    add_model(add, "in place of the shipped one")
    add("--overwrite", action="store_true", help="replace an earlier zip")

    add = command("label", "serve both bundles with MONAI Label, to this machine alone")
    add("--studies", type=Path, metavar="DIR", help="scans that clients may name (default: they post their own)")
    add("--port", type=int, default=8000, metavar="N", help="(default: 8000)")
    add_models(add, "in place of the shipped one for its modality")
    add("--site", type=Path, metavar="YAML", help="the site's tolerances")
    add_device(add)

    add = command("deploy", "run the MONAI Deploy application on a DICOM study")
    add("modality", choices=MODALITIES)
    for name, about in {"input": "the study", "output": "gets the series in sct, and its report in sct_qa"}.items():
        default = os.environ.get(f"HOLOSCAN_{name.upper()}_PATH")  # in a container
        add(f"-{name[0]}", f"--{name}", type=Path, required=not default, default=default, metavar="DIR", help=about)
    add_models(add, "in place of the shipped one")
    add("--rules", type=Path, metavar="JSON", help="Deploy's rules for selecting the series")
    add("--site", type=Path, metavar="YAML", help="the site's equipment attributes, tolerances and acceptances")
    add_shared(add)
    add("--overwrite", action="store_true", help="replace an earlier result")

    add = command("bundle", "print the folder of a bundle, for python -m monai.bundle")
    add("modality", choices=MODALITIES)
    return root
