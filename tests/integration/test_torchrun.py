"""Two CPU processes under the real torchrun."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

from integration_support import assert_agrees, call, free_port
from support import BUNDLE, bundle_command, read, same_weights, weights
from synthct.io.scans import read_scan

WATCHED = Path(__file__).with_name("watched_rank.py")
SLURM = {
    "SLURM_JOB_ID": "77",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
    "SLURM_NTASKS": "2",
    "SLURM_JOB_NUM_NODES": "2",
}
COMMON = {"optimizer": "adam", "max_steps": 5, "checkpoint_seconds": 0, "batch_size": 4, "minutes": "null"}
RECIPES = {
    "cbct": COMMON | {"pretrain_batch_size": 4, "micro_batch_size": 1, "drop_path": 0.3, "validation_share": 0.6},
    "mr": COMMON | {"stages": "pretrain,unpaired,harden,finetune", "spacing_mm": 4, "harden_batch_size": 4},
}


def torchrun(*arguments, **environment):
    options = ("--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port())
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | environment
    return call(sys.executable, "-m", "torch.distributed.run", *options, *arguments, env=environment)


@pytest.fixture
def command(request):
    def make(modality, run, *options, **settings):
        data, tiny = map(
            request.getfixturevalue, ("cohort", "tiny") if modality == "cbct" else ("head_pairs", "tiny_mr")
        )
        assignments = [f"--set={name}={value}" for name, value in (RECIPES[modality] | settings).items()]
        return [
            "train",
            modality,
            "--data",
            data,
            "-o",
            run,
            "--preset=small",
            "--device=cpu",
            "--config",
            tiny,
            *options,
            *assignments,
        ]

    return make


def notes(folder, rank, kind):
    lines = (folder / f"rank{rank}.txt").read_text().splitlines()
    return [line.removeprefix(f"{kind} ") for line in lines if line.startswith(kind)]


def trained(stage):
    """All that a stage has at its end: discriminators and pools too."""
    return torch.cat([one.flatten().double() for one in torch.load(stage / "last.pt")["module"].values()])


@pytest.mark.parametrize(
    ("modality", "options", "settings"),
    [("cbct", (), {}), ("mr", (), {}), ("mr", ("--network", "sc_cyclegan"), {"stages": "unpaired", "max_steps": 15})],
    ids=["cbct", "mr", "cyclegan"],
)
def test_two_processes_train_as_one_does(synthct, command, modality, options, settings, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    synthct(*command(modality, one, *options, **settings)).ok()

    outcome = torchrun(WATCHED, tmp_path, *command(modality, two, *options, **settings), **SLURM).ok()

    stages = read(two / "run.json")["stages"]
    assert notes(tmp_path, 0, "weights") == notes(tmp_path, 1, "weights")
    assert len(notes(tmp_path, 1, "weights")) == len(stages) * settings.get("max_steps", 5)
    for stage in stages:
        difference = (trained(two / stage) - trained(one / stage)).abs()
        print(f" {stage}: mean {difference.mean():.1e}, largest {difference.max():.1e} ", end="")
        assert difference.mean() < 5e-5  # a step moves a weight by about 1e-3
        ours, theirs = (read(run / stage / "result.json")["history"] for run in (two, one))
        assert ours == [pytest.approx(scores, rel=0.01, abs=0.01) for scores in theirs]
    in_run = {rank: [Path(path) for path in notes(tmp_path, rank, "wrote") if str(two) in path] for rank in (0, 1)}
    assert {path.relative_to(two).parts[0] for path in in_run[1]} == {"cache"}
    assert {path.relative_to(two).parts[0] for path in in_run[0] if path != two} > {"cache", *stages}
    assert (outcome.stdout, outcome.stderr.count("Training on")) == (f"{two}\n", 1)


@pytest.mark.parametrize(("modality", "stage"), [("cbct", "finetune_l1"), ("mr", "unpaired")])
def test_after_one_process_dies_resuming_gives_an_unbroken_run_s_weights(synthct, command, modality, stage, tmp_path):
    settings = {"stages": f"pretrain,{stage}", "optimizer": "soap"}
    cut, whole = (command(modality, tmp_path / name, **settings) for name in ("cut", "whole"))
    assert torchrun(WATCHED, tmp_path, *cut, DIE_AT=f"1 {stage} 3").status != 0
    alone = shutil.copytree(tmp_path / "cut", tmp_path / "alone")

    resumed = torchrun("-m", "synthct", *cut, "--resume").ok()
    torchrun("-m", "synthct", *whole).ok()

    assert f"{stage} resumes at step 3" in resumed.stderr
    assert same_weights(weights(tmp_path / "cut"), weights(tmp_path / "whole"))
    assert "resumes at step 3" in synthct(*command(modality, alone, **settings), "--resume").ok().stderr


def test_monai_s_command_line_with_fewer_validation_cases_than_processes(case, tiny, tmp_path):
    settings = {"dataset_dir": case, "output_dir": tmp_path / "run", "device": "cpu", "minutes": 2}

    torchrun(*bundle_command("training", ["train.yaml", "small.yaml", tiny], **settings)[1:]).ok()

    assert read(tmp_path / "run/model.json")["training"][-1]["best"]["mae"] > 0


def test_refusals_are_told_once_and_leave_nothing(command, cohort, tmp_path):
    (shutil.copytree(cohort, tmp_path / "cases") / "boris/mask.nii.gz").write_text("no scan")
    commands = {
        "multiple of 2": command("mr", tmp_path / "run", batch_size=1),
        "boris": command("cbct", tmp_path / "run", "--data", tmp_path / "cases"),
    }

    for cause, arguments in commands.items():
        said = [line for line in torchrun("-m", "synthct", *arguments).stderr.splitlines() if "synthct: " in line]
        assert [cause in line for line in said] == [True]
        assert not (tmp_path / "run").exists()
    assert "Leave out torchrun" in torchrun("-m", "synthct", "demo", "-o", tmp_path / "demo").stderr


def test_a_cohort_is_shared_out_and_finished_cases_are_skipped(example, tmp_path):
    for name in "abc":
        shutil.copytree(example.path.parent, tmp_path / "cases" / name)
    (broken := tmp_path / "cases/b" / example.path.name).write_text("no scan")
    folders = {"dataset_dir": tmp_path / "cases", "output_dir": tmp_path / "out"}
    arguments = (
        "--tee",
        1,
        *bundle_command("inference", ["inference.yaml"], BUNDLE.with_name(example.bundle), **folders)[1:],
    )

    first = torchrun(*arguments)
    shutil.copy(example.path, broken)
    shutil.copytree(example.path.parent, tmp_path / "cases/d")
    second = torchrun(*arguments).ok()

    def made(outcome):
        lines = (line.partition(":") for line in outcome.stdout.splitlines() if line.endswith("sct.nii.gz"))
        return {Path(path).parent.name: rank for rank, _, path in lines}

    assert "1 of 3 cases were refused" in first.stderr
    assert made(first) == {"a": "[default0]", "c": "[default0]"}
    assert made(second) == {"b": "[default0]", "d": "[default1]"}
    assert_agrees(read_scan(tmp_path / "out/d/sct.nii.gz"), example.sct)
