import json
import subprocess
import sys

from support import write_model

IN_ONE_PROCESS = """
import contextlib, io, json, sys
from synthct.cli import main
results = []
for command in json.load(sys.stdin):
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.redirect_stdout(said):
        try:
            status = main(command.split())
        except SystemExit as stop:
            status = stop.code
    results.append([status, said.getvalue(), sorted({"torch", "numpy"} & set(sys.modules))])
print(json.dumps(results))
"""
PREDICT, TRAIN = "predict cbct case/cbct.nii.gz -o out.nii", "train cbct --data case -o run"
PREPARE = "prepare cbct case/cbct.nii.gz --ct case/ct.nii.gz"
REFUSED = {
    "predict cbct missing.nii -o out.nii": "does not exist",
    "predict cbct empty -o out.nii": "holds no DICOM",
    "predict cbct case/cbct.nii.gz -o case/ct.nii.gz": "exists",
    "predict mr case/cbct.nii.gz -o out.nii --model model": "is for CBCT scans",
    "predict mr case/cbct.nii.gz -o out.nii --appearance-codes 0": "appearance_codes is 0",
    f"{PREDICT} --model missing": "not a model's folder",
    f"{PREDICT} --model model --model empty": "holds no model",
    f"{PREDICT} --site missing.yaml": "does not exist",
    f"{PREDICT} --device gpu": "no device gpu",
    f"{PREDICT} --series 2": "is not DICOM",
    f"{PREDICT} --ct-series 2": "about --planning-ct",
    f"{PREDICT} --planning-ct empty": "holds no DICOM",
    f"{PREDICT} --planning-ct case/ct.nii.gz --min-quality 2": "min_quality is 2",
    f"{PREDICT} --air-value nan": "air_value is nan",
    f"{PREDICT} --patient-position up": "Choose from HFS",
    "train cbct --data missing -o run": "does not exist",
    "train cbct --data case -o case": "is no run",
    "train cbct --data case -o finished": "holds a run already",
    "train mr -o run": "No data is given",
    "train mr --mr-data case --ct-data missing -o run": "does not exist",
    f"{TRAIN} --resume": "no run at",
    f"{TRAIN} --config missing.yaml": "does not exist",
    f"{TRAIN} --vgg-file missing.pt": "does not exist",
    f"{TRAIN} --set batchsize=2": "Did you mean batch_size",
    f"{TRAIN} --set init_dir=empty": "holds no model",
    f"{TRAIN} --minutes 0": "minutes is 0",
    f"{TRAIN} --seed -1": "seed is -1",
    f"{PREPARE} -o model": "is not empty",
    f"{PREPARE} -o out --min-quality 2": "min_quality is 2",
    "prepare cbct case -o case/out": "within each other",
    "check case/ct.nii.gz --source missing.nii -o out": "does not exist",
    "check case/ct.nii.gz --source case/cbct.nii.gz -o out --model empty": "holds no model",
    "commission --data case -o out": "Give either --model",
    "commission --data case -o out --model model --density-table missing.csv": "is no table",
    "commission --data case -o out --model model --grid-mm 0": "grid_mm is 0",
    "accept empty --physicist A": "holds no commissioning",
    "table cbct --data missing -o out": "does not exist",
    "demo -o out --model missing": "not a model's folder",
    "demo -o out --case missing": "not a folder",
    "demo -o case": "exists",
    "evaluate missing.nii --ct case/ct.nii.gz": "does not exist",
    "convert missing.nii -o out.nii": "does not exist",
}


def test_help_and_every_bad_path_or_option_are_answered_before_torch_loads(phantom, tmp_path):
    phantom.write(tmp_path / "case")
    write_model(tmp_path / "model")
    (tmp_path / "empty").mkdir()
    (tmp_path / "finished/finetune_perceptual").mkdir(parents=True)
    (tmp_path / "finished/run.json").write_text("{}")
    commands = json.dumps(["--help", *REFUSED])

    done = subprocess.run(
        [sys.executable, "-c", IN_ONE_PROCESS], input=commands, cwd=tmp_path, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    (status, said, loaded), *refusals = json.loads(done.stdout)
    assert (status, "predict" in said, loaded) == (0, True, [])
    for (command, cause), (status, said, loaded) in zip(REFUSED.items(), refusals, strict=True):
        assert (status, cause in said, "torch" in loaded) == (2, True, False), (command, said)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["case", "empty", "finished", "model"]
