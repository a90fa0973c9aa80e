"""The ``synthct`` command: a thin front to the bundles' configs. Heavy imports wait until a command needs them."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from synthct import __version__
from synthct.checks import check_choice
from synthct.errors import Refusal, exit_on_error
from synthct.files import check_output
from synthct.io.destinations import check_destination
from synthct.io.formats import file_format, input_format
from synthct.logs import log_to_stderr
from synthct.profiles import DEFAULT_PROFILE, PROFILES
from synthct.shipped import BUNDLES, NETWORKS, PRESETS, bundle_dir

MODALITIES = list(BUNDLES)
ONLY_FOR = {
    "air_value": "cbct",
    "vgg_file": "cbct",
    "mr_data": "mr",
    "appearance_codes": "mr",
    "planning_ct": "cbct",
}
SCAN = "a DICOM folder, or a NIfTI, MetaImage or NRRD file"
FILE = "ends in .nii.gz, .nii, .mha or .nrrd"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refusal(f"{message}. See {self.prog} --help.")


def main(argv: Sequence[str] | None = None) -> int:
    log_to_stderr()
    with exit_on_error():
        arguments = _parser().parse_args(argv)
        for option, modality in ONLY_FOR.items():
            if getattr(arguments, option, None) is not None and arguments.modality != modality:
                raise Refusal(f"--{option.replace('_', '-')} is for {modality} alone. Leave it out.")
        arguments.command(arguments)
    return 0


def _parser() -> Parser:
    parser = Parser(prog="synthct", description="Synthetic CT for radiotherapy. For research only.")
    parser.add_argument("--version", action="version", version=f"synthct {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: Any, about: str) -> Any:
        added = commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.", allow_abbrev=False)
        added.set_defaults(command=function)
        return added.add_argument

    def add_shared(add: Any) -> None:
        add("--air-value", type=float, metavar="N", help="the CBCT's value for air, if it cannot be told")
        add("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")

    def add_input(add: Any, about: str = SCAN) -> None:
        add("input", type=Path, metavar="INPUT", help=about)
        add("--series", metavar="NUMBER|UID", help="which of INPUT's DICOM series, if it holds several")

    def add_registration(add: Any) -> None:
        add("--ct-series", metavar="NUMBER|UID", help="which of the CT folder's series")
        add("--registration", type=Path, metavar="FILE", help="a DICOM REG to start from (default: any with the scans)")
        add("--min-quality", type=float, metavar="X", help="the bar for a registration, from 0 to 1")

    def add_recipe(add: Any) -> None:
        add("--minutes", type=float, metavar="N", help="fit each model's whole recipe into this time")
        add("--max-steps", type=int, metavar="N", help="cap each stage")
        add("--seed", type=int, metavar="N")
        add("--vgg-file", type=Path, metavar="FILE", help="cbct: VGG16 for the perceptual loss (default: download it)")
        add("--config", type=Path, action="append", default=[], metavar="YAML", help="replaces settings of train.yaml")
        add("--set", action="append", default=[], metavar="NAME=VALUE", help="one such setting")
        add_shared(add)

    add = command("demo", _demo, "run the shipped models on phantoms, and draw the results")
    add("-o", "--output", type=Path, required=True, metavar="DIR")
    add("--case", type=Path, metavar="DIR", help="a folder with ct.* and cbct.* or mr.*, in place of the phantoms")
    add("--model", type=Path, action="append", metavar="DIR", help="in place of the shipped one")
    add("--overwrite", action="store_true", help="replace an earlier demo's files")

    add = command("predict", _predict, "make a synthetic CT")
    add("modality", choices=MODALITIES)
    add_input(add)
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=f"a folder for DICOM, or a file that {FILE}")
    add(
        "--model", type=Path, action="append", metavar="DIR", help="in place of the shipped one; repeat for an ensemble"
    )
    add(
        "--ensemble", choices=["weighted", "mean", "weighted_per_model"], default="weighted", help="(default: weighted)"
    )
    add("--appearance-codes", type=int, metavar="N", help="mr: an ensemble over N of each model's CT appearances")
    add("--mask", type=Path, help="outside it the result is air (default: the body's outline)")
    add("--planning-ct", type=Path, metavar="CT", help="cbct: fill in from this CT what the CBCT did not see")
    add_registration(add)
    add("--site", type=Path, metavar="YAML", help="the station, manufacturer and kVp of a DICOM result")
    for name, metavar in {"id": "ID", "name": "FAMILY^GIVEN", "position": "HFS|FFS|..."}.items():
        add(f"--patient-{name}", metavar=metavar, help="for a DICOM result, if INPUT does not state it")
    add_shared(add)
    add("--overwrite", action="store_true", help="replace OUT if it exists")

    add = command("convert", _convert, "write a scan as one file, in its true values and position")
    add_input(add)
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=FILE)
    add("--overwrite", action="store_true", help="replace OUT if it exists")

    add = command("prepare", _prepare, "make training pairs: register, outline and crop")
    add("modality", choices=MODALITIES)
    add_input(add, f"{SCAN}; without --ct, a folder of patients")
    add("--ct", type=Path, help="the CT, which is the one that is moved")
    add("-o", "--output", type=Path, required=True, metavar="OUT", help="the case's folder, or the cohort's")
    add("--deface", action="store_true", help="remove the face of a head")
    add("--deformable", action="store_true", help="deform the CT too, after the rigid registration")
    add_registration(add)
    add("--key", type=Path, metavar="CSV", help="for a cohort: write which scans became which case, outside OUT")
    add("--overwrite", action="store_true", help="do cases again that are already there")

    add = command("simulate", _simulate, "make a training pair from a CT alone, with a simulated CBCT")
    add("input", type=Path, metavar="CT", help=SCAN)
    add("--series", metavar="NUMBER|UID", help="which of the folder's DICOM series, if it holds several")
    add("-o", "--output", type=Path, required=True, metavar="CASE", help="the case's folder")
    add("--seed", type=int, default=0, metavar="N", help="draws the scanner and its faults (default: 0)")
    add("--severity", type=float, default=1.0, metavar="X", help="multiplies the faults, from 0.1 to 2 (default: 1)")
    add("--overwrite", action="store_true", help="replace a simulated case that is already there")

    add = command("train", _train, "train a model on your own cases")
    add("modality", choices=MODALITIES)
    add("--data", type=Path, metavar="DIR", help="a folder of cases or of loose scans, or a SynthRAD download")
    add("--mr-data", type=Path, metavar="DIR", help="mr: a folder of MRs")
    add("--ct-data", type=Path, metavar="DIR", help="a folder of CTs of any people; cbct simulates CBCTs from them")
    add("-o", "--output", type=Path, required=True, metavar="RUN", help="a new folder; afterwards it is a --model")
    presets = "as shipped: general (cbct), head (mr); from the shipped cbct model: adapt"
    add("--preset", metavar="NAME", help=f"small (default on a CPU), paper (on a GPU); {presets}")
    networks = "; ".join(f"{modality}: {', '.join(names)}" for modality, names in NETWORKS.items())
    add("--network", metavar="NAME", help=f"{networks} (default: the preset's)")
    add("--resume", action="store_true", help="continue RUN with the settings that it began with")
    add_recipe(add)

    add = command("table", _table, "train and score every row of a paper's table on your own pairs")
    add("modality", choices=MODALITIES)
    add("--data", type=Path, required=True, metavar="DIR", help="a folder of cases, or a SynthRAD download")
    add(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="a new folder, for the table and each row's run"
    )
    add("--test", nargs="+", default=[], metavar="CASE", help="the cases to score (default: a fifth of the patients)")
    add("--preset", choices=["small", "paper"], help="(default: small on a CPU, paper on a GPU)")
    add("--resume", action="store_true", help="continue OUT; give the same options again")
    add_recipe(add)

    add = command("evaluate", _evaluate, "score synthetic CTs against true ones")
    add("sct", type=Path, metavar="SCT", help="a synthetic CT, or a folder of them")
    add("--ct", type=Path, required=True, help="the true CT, or a folder of cases")
    add("--mask", type=Path, help="where to score: a file, or a folder of cases (default: a case's own, or everywhere)")
    add("--profile", choices=list(PROFILES), default=DEFAULT_PROFILE, help=f"(default: {DEFAULT_PROFILE})")
    add("--json", action="store_true", help="print JSON")
    add("-o", "--output", type=Path, metavar="DIR", help="also write scores.csv and summary.json here")
    add("--overwrite", action="store_true", help="replace those two files")

    add = command("bundle", _bundle, "print the folder of a bundle, for python -m monai.bundle")
    add("modality", choices=MODALITIES)
    return parser


def _demo(arguments: argparse.Namespace) -> None:
    from synthct.demo import run_demo

    run_demo(arguments.output, arguments.case, arguments.model or [], arguments.overwrite)


def _predict(arguments: argparse.Namespace) -> None:
    inputs = _existing(arguments.input, arguments.mask, arguments.planning_ct, arguments.registration)
    check_destination(arguments.output, arguments.overwrite, inputs)
    from synthct.jobs import predict

    settings = _given(arguments, "air_value", "device", "overwrite", "appearance_codes", "series", "min_quality")
    settings |= _given(arguments, "patient_id", "patient_name", "patient_position", mask_file="mask", site_file="site")
    planning = _given(arguments, planning_ct_series="ct_series", registration_file="registration")
    if (planning or "min_quality" in settings) and not arguments.planning_ct:
        raise Refusal("--ct-series, --registration and --min-quality are about --planning-ct. Leave them out.")
    settings |= planning | _given(arguments, planning_ct_file="planning_ct")
    predict(arguments.modality, arguments.input, arguments.output, arguments.model or [], arguments.ensemble, settings)


def _convert(arguments: argparse.Namespace) -> None:
    file_format(arguments.output)
    check_output(arguments.output, arguments.overwrite, _existing(arguments.input))
    from synthct.io.scans import read_scan, write_scan

    write_scan(arguments.output, read_scan(arguments.input, arguments.series))
    print(arguments.output)


def _prepare(arguments: argparse.Namespace) -> None:
    _existing(arguments.input, arguments.ct, arguments.registration)
    inputs = _given(arguments, "ct", image_series="series", ct_series="ct_series", registration_file="registration")
    if arguments.ct is None and (inputs or not arguments.input.is_dir()):
        raise Refusal("One scan needs its CT. Name that with --ct.")
    if arguments.ct and arguments.key:
        raise Refusal("--key is for a cohort. Leave it out.")
    from synthct.preflight import check_preparation

    check_preparation(vars(arguments))
    from synthct.preparation.case import Preparer, prepare_case
    from synthct.preparation.raw_cohort import prepare_cohort

    preparer = Preparer(**_given(arguments, "modality", "deface", "deformable", "min_quality", "overwrite"))
    if arguments.ct:
        prepare_case(dict([("image", arguments.input), *inputs.items()]), arguments.output, preparer)
    else:
        prepare_cohort(arguments.input, arguments.output, preparer, arguments.key)


def _simulate(arguments: argparse.Namespace) -> None:
    from synthct.preflight import check_simulation

    _existing(arguments.input)
    check_simulation(vars(arguments))
    from synthct.simulation.case import simulate_case

    simulate_case(arguments.input, arguments.series, arguments.output, arguments.seed, arguments.severity)


def _train(arguments: argparse.Namespace) -> None:
    settings = _given(arguments, "resume", mr_dir="mr_data", ct_dir="ct_data") | _recipe_settings(arguments)
    if arguments.preset is not None:
        check_choice("--preset", arguments.preset, PRESETS[arguments.modality])
    if arguments.network is not None:
        check_choice("--network", arguments.network, NETWORKS[arguments.modality])
    if arguments.modality == "cbct" and arguments.data is None and arguments.ct_data is None:
        raise Refusal("No data is given. Pass --data.")
    from synthct.jobs import train

    train(arguments.modality, arguments.output, arguments.preset, arguments.network, arguments.config, settings)


def _table(arguments: argparse.Namespace) -> None:
    from synthct.preflight import check_table

    settings = _recipe_settings(arguments)
    check_table(arguments.modality, arguments.output, arguments.resume, arguments.config, settings)
    from synthct.table.job import Table

    Table(arguments.modality, arguments.output, arguments.test, arguments.preset, arguments.config, settings)()


def _evaluate(arguments: argparse.Namespace) -> None:
    from synthct.evaluation import Evaluation

    Evaluation(
        arguments.sct,
        arguments.ct,
        arguments.mask,
        arguments.output,
        arguments.profile,
        arguments.json,
        arguments.overwrite,
    )()


def _bundle(arguments: argparse.Namespace) -> None:
    print(bundle_dir(arguments.modality))


def _recipe_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    settings = _given(arguments, "minutes", "max_steps", "seed", "vgg_file", "air_value", "device", dataset_dir="data")
    for assignment in arguments.set:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise Refusal(f"--set {assignment} gives no value. Write --set NAME=VALUE.")
        settings[name.strip()] = value.strip()
    return settings


def _existing(*paths: Path | None) -> list[Path]:
    """The scans that were given, each known to be of a readable kind."""
    given = [path for path in paths if path]
    for path in given:
        input_format(path)
    return given


def _given(arguments: argparse.Namespace, *names: str, **renamed: str) -> dict[str, Any]:
    """The options that the user gave, under their names in the configs."""
    values = {setting: getattr(arguments, option) for setting, option in ({n: n for n in names} | renamed).items()}
    return {setting: value for setting, value in values.items() if value is not None}
