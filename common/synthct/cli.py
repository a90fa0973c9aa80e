"""The ``synthct`` command: a thin front to the bundles' configs. Heavy imports wait until a command needs them."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from synthct.checks import check_choice
from synthct.errors import Refusal, exit_on_error
from synthct.files import check_output
from synthct.io.destinations import check_destination, check_report
from synthct.io.formats import file_format, input_format
from synthct.launch import launched_processes
from synthct.logs import log_to_stderr
from synthct.options import parser
from synthct.shipped import NETWORKS, PRESETS, bundle_dir

ONLY_FOR = {
    "air_value": "cbct",
    "vgg_file": "cbct",
    "mr_data": "mr",
    "appearance_codes": "mr",
}
ABOUT_PLANNING_CT = "--ct-series, --registration and --min-quality are about --planning-ct. Leave them out."


def main(argv: Sequence[str] | None = None) -> int:
    log_to_stderr()
    with exit_on_error():
        arguments = parser().parse_args(argv)
        for option, modality in ONLY_FOR.items():
            if getattr(arguments, option, None) is not None and arguments.modality not in (modality, None):
                raise Refusal(f"--{option.replace('_', '-')} is for {modality} alone. Leave it out.")
        if launched_processes() > 1 and arguments.command != "train":
            raise Refusal(
                "Only training, and inference.yaml on a cohort, run in several processes. Leave out torchrun."
            )
        COMMANDS[arguments.command](arguments)
    return 0


def _demo(arguments: argparse.Namespace) -> None:
    from synthct.demo import run_demo

    run_demo(arguments.output, arguments.case, arguments.model or [], arguments.overwrite)


def _predict(arguments: argparse.Namespace) -> None:
    inputs = _existing(arguments.input, arguments.mask, arguments.planning_ct, arguments.registration)
    if arguments.planning_ct and arguments.modality != "cbct":
        raise Refusal("--planning-ct is for cbct alone. Leave it out.")
    check_destination(arguments.output, arguments.overwrite, inputs)
    from synthct.jobs import predict

    settings = _given(arguments, "air_value", "device", "overwrite", "appearance_codes", "series", "min_quality", "qa")
    settings |= _given(arguments, "patient_id", "patient_name", "patient_position", mask_file="mask", site_file="site")
    planning = _given(arguments, planning_ct_series="ct_series", registration_file="registration")
    if (planning or "min_quality" in settings) and not arguments.planning_ct:
        raise Refusal(ABOUT_PLANNING_CT)
    settings |= planning | _given(arguments, planning_ct_file="planning_ct")
    predict(arguments.modality, arguments.input, arguments.output, arguments.model or [], arguments.ensemble, settings)


def _check(arguments: argparse.Namespace) -> None:
    from synthct.model_files import find_model, modality_of
    from synthct.preflight import check_values
    from synthct.site import read_site

    paths = _existing(arguments.sct, arguments.source, arguments.mask, arguments.planning_ct, arguments.registration)
    check_values(vars(arguments))
    check_report(arguments.output, "check", arguments.overwrite, paths)
    planning = _given(arguments, planning_ct_series="ct_series", registration_file="registration")
    if (planning or arguments.min_quality is not None) and not arguments.planning_ct:
        raise Refusal(ABOUT_PLANNING_CT)
    inputs = planning | _given(
        arguments, "mask", "planning_ct", image="source", image_series="series", pred_series="sct_series"
    )
    models = [find_model(model, modality_of(model))[1] for model in arguments.model]
    tolerances = read_site(arguments.site).tolerances
    from synthct.qa.job import Check

    check = Check(arguments.modality, models, tolerances, **_given(arguments, "air_value", "min_quality", "overwrite"))
    check(arguments.sct, dict(list(inputs.items())), arguments.output)


def _commission(arguments: argparse.Namespace) -> None:
    from synthct.dose.tables import DENSITY, STOPPING_POWER, read_table
    from synthct.model_files import modality_of
    from synthct.preflight import check_commissioning
    from synthct.site import read_site

    check_commissioning(vars(arguments))
    density, stopping = arguments.density_table, arguments.stopping_power_table
    choices = {
        "modality": arguments.modality or (modality_of(arguments.model[0]) if arguments.model else None),
        "tolerances": read_site(arguments.site).tolerances,
        "density": read_table(density, "density") if density else DENSITY,
        "stopping_power": read_table(stopping, "stopping power") if stopping else STOPPING_POWER,
        "settings": _given(arguments, "air_value", "device"),
    }
    from synthct.commissioning.job import Commissioning

    given = _given(
        arguments, "with_dose", "grid_mm", data_dir="data", folder="output", models="model", method="ensemble"
    )
    Commissioning(sct_dir=arguments.sct, **given, **choices)()  # type: ignore[arg-type]


def _accept(arguments: argparse.Namespace) -> None:
    from synthct.commissioning.acceptance import accept

    accept(arguments.folder, arguments.physicist, arguments.overwrite)


def _convert(arguments: argparse.Namespace) -> None:
    file_format(arguments.output)
    check_output(arguments.output, arguments.overwrite, _existing(arguments.input))
    from synthct.io.scans import SYNTHETIC, locate_scan, write_scan

    located = locate_scan(arguments.input, arguments.series)
    write_scan(arguments.output, located.read(), SYNTHETIC if located.is_synthetic else "")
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
    from synthct.scoring.evaluation import Evaluation

    Evaluation(
        arguments.sct,
        arguments.ct,
        arguments.mask,
        arguments.output,
        arguments.profile,
        arguments.json,
        arguments.overwrite,
    )()


def _pack(arguments: argparse.Namespace) -> None:
    if len(arguments.model) > 1:
        raise Refusal("A bundle holds one model. Pack each by itself, and give the zips as an ensemble's --model.")
    from synthct.packing.job import pack

    pack(arguments.bundle, arguments.output, next(iter(arguments.model), None), arguments.overwrite)


def _label(arguments: argparse.Namespace) -> None:
    from synthct.preflight import check_serving

    check_serving(vars(arguments))
    from synthct.integrations.label_server import serve

    settings = _given(arguments, "device", site_file="site")
    serve(arguments.studies, arguments.port, arguments.model, arguments.ensemble, settings)


def _deploy(arguments: argparse.Namespace) -> None:
    from synthct.preflight import check_deployment

    check_deployment(vars(arguments))
    from synthct.integrations.deploy import run_application

    settings = _given(arguments, "air_value", "device", "overwrite", site_file="site")
    folders, models = (arguments.input, arguments.output), (arguments.model, arguments.ensemble)
    run_application(arguments.modality, *folders, arguments.rules, *models, settings)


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


COMMANDS = {
    function.__name__.lstrip("_"): function
    for function in (
        _demo,
        _predict,
        _convert,
        _prepare,
        _simulate,
        _train,
        _table,
        _evaluate,
        _pack,
        _label,
        _deploy,
        _bundle,
        _check,
        _commission,
        _accept,
    )
}
