import functools
from pathlib import Path

import pytest
import torch
import yaml
from hypothesis import settings
from monai.bundle import ConfigWorkflow
from safetensors.torch import save_file

from mr_support import TINY_MR, small_head
from scripts.cbct2ct.vgg import VGGFeatures
from support import BUNDLE, REAL_DATA, TINY, Outcome, read, small_phantom, write_model
from synthct.cli import main
from synthct.geometry import Scan
from synthct.io.scans import read_scan, write_scan

NO_DATA = "no real scans: set SYNTHCT_DATA"
NO_GPU = "no CUDA device"

settings.register_profile("seeded", derandomize=True, max_examples=15, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail on a skip, unless it is for a GPU or real scans")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip(NO_GPU)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and not report.longrepr[2].endswith((NO_DATA, NO_GPU)):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip(NO_DATA)
    return REAL_DATA


@pytest.fixture
def synthct(capfd, request):
    """The command line, in this process. A test's own model is a toy, and gets QA only in a marked test."""

    def run(*arguments):
        has_own_model = any(str(argument).startswith("--model") for argument in arguments)
        if arguments[:1] == ("predict",) and has_own_model and not request.node.get_closest_marker("checked"):
            arguments += ("--no-qa",)
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capfd.readouterr())

    return run


@pytest.fixture
def run_here(capfd):
    """What ``python -m monai.bundle run`` does with one of the CBCT bundle's configs, in this process."""

    def run(config, **settings):
        settings = {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}
        workflow = ConfigWorkflow(str(BUNDLE / "configs" / config), logging_file=False, workflow_type=None, **settings)
        workflow.initialize()
        capfd.readouterr()
        try:
            workflow.run()
        except SystemExit as stop:
            return Outcome(stop.code, *capfd.readouterr())
        return Outcome(0, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def phantom():
    return small_phantom()


@pytest.fixture(scope="session")
def case(phantom, tmp_path_factory):
    return phantom.write(tmp_path_factory.mktemp("data") / "case")


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Three patients. Their sizes differ, so that no two have the same CT."""
    folder = tmp_path_factory.mktemp("cohort")
    for number, name in enumerate(("anna", "boris", "chen")):
        small_phantom(seed=number, slices=8 + number).write(folder / name)
    return folder


@pytest.fixture(scope="session")
def identity_model(tmp_path_factory):
    """Returns its input, so that any change in a scan is the pipeline's."""
    return write_model(tmp_path_factory.mktemp("identity"))


@pytest.fixture(scope="session")
def vgg_file(tmp_path_factory):
    """VGG16's layers with random weights, which spares most tests the download."""
    path = tmp_path_factory.mktemp("vgg") / "vgg.safetensors"
    torch.manual_seed(0)
    save_file(VGGFeatures().state_dict(), path)
    return path


@pytest.fixture(scope="session")
def tiny(vgg_file, tmp_path_factory):
    """An overlay on small.yaml, with which the whole recipe takes a few seconds."""
    path = tmp_path_factory.mktemp("overlay") / "tiny.yaml"
    path.write_text(yaml.safe_dump(TINY | {"vgg_file": str(vgg_file)}))
    return path


def trainer(synthct, modality, overlay):
    def run(data, output, *options, **settings):
        assignments = [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]
        common = ("--preset", "small", "--config", overlay, "--device", "cpu", *(("--data", data) if data else ()))
        return synthct("train", modality, "-o", output, *common, *options, *assignments)

    return run


@pytest.fixture
def train(synthct, tiny):
    return trainer(synthct, "cbct", tiny)


@pytest.fixture(scope="session")
def finished_run(cohort, tiny, tmp_path_factory):
    run = tmp_path_factory.mktemp("finished") / "run"
    main(f"train cbct --preset small --device cpu --data {cohort} -o {run} --config {tiny}".split())
    return run


@pytest.fixture
def predict(synthct, tmp_path_factory):
    """The synthetic CT of a scan in memory or on disk."""

    def run(scan, *options, suffix=".nii", modality="cbct"):
        folder = tmp_path_factory.mktemp("predict")
        if not isinstance(scan, Path):
            write_scan(folder / f"{modality}{suffix}", scan)
            scan = folder / f"{modality}{suffix}"
        synthct("predict", modality, scan, "-o", folder / f"sct{suffix}", *options).ok()
        return read_scan(folder / f"sct{suffix}")

    return run


@pytest.fixture
def check(synthct, tmp_path_factory):
    """The report on scans that are in memory or on disk, with its findings by name."""

    def run(sct, source, *options):
        folder, paths = tmp_path_factory.mktemp("check"), []
        for name, scan in {"sct": sct, "source": source}.items():
            paths.append(folder / f"{name}.nii" if isinstance(scan, Scan) else scan)
            if isinstance(scan, Scan):
                write_scan(paths[-1], scan)
        done = synthct("check", paths[0], "--source", paths[1], "-o", folder / "qa", *options)
        assert done.status in (0, 3), done.stderr
        report = read(folder / "qa/report.json")
        assert (done.status == 3) == (report["verdict"] == "fail")
        return report | {"by_name": {one["check"]: one for one in report["findings"]}}

    return run


@pytest.fixture(scope="session")
def head():
    return small_head()


@pytest.fixture(scope="session")
def head_pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("head_pairs")
    for seed, name in enumerate(("anna", "boris", "chen"), 1):
        small_head(seed).write(folder / name)
    return folder


@pytest.fixture(scope="session")
def unpaired_heads(tmp_path_factory):
    """Four people's MRs and three others' CTs, as loose files whose names do not tell which is which."""
    folder = tmp_path_factory.mktemp("unpaired")
    for seed in range(1, 8):
        place, role = ("first", "mr") if seed <= 4 else ("second", "ct")
        write_scan(folder / place / f"P{seed}.nii.gz", getattr(small_head(seed), role))
    return folder


@pytest.fixture(scope="session")
def tiny_mr(tmp_path_factory):
    """An overlay on the MR bundle's small.yaml, with which a recipe takes a second. Its model is of no use."""
    path = tmp_path_factory.mktemp("overlay") / "tiny_mr.yaml"
    path.write_text(yaml.safe_dump(TINY_MR))
    return path


@pytest.fixture
def train_mr(synthct, tiny_mr):
    return trainer(synthct, "mr", tiny_mr)


@pytest.fixture(scope="session")
def finished_mr_run(unpaired_heads, tiny_mr, tmp_path_factory):
    run = tmp_path_factory.mktemp("finished_mr") / "run"
    main(f"train mr --preset small --device cpu --data {unpaired_heads} -o {run} --config {tiny_mr}".split())
    return run


@pytest.fixture
def predict_mr(predict):
    return functools.partial(predict, modality="mr")
