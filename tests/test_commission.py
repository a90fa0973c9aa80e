"""``synthct commission`` and ``synthct accept``."""

import csv
import shutil

import numpy as np
import pydicom
import pytest

from dicom_support import assert_valid, export, load
from rt_support import write_dose, write_photon_plan, write_structures
from support import BUNDLE, as_real, read, small_phantom, write_model
from synthct.dose import engine, rt
from synthct.files import write_json
from synthct.geometry import Scan, cropped
from synthct.io.scans import read_scan, write_scan

COARSE = ("--grid-mm", "5")
UNJUDGED = "tolerances:\n  patients: 5\n  bone_dice: null\n  fat_error_hu: 200\n  soft_tissue_error_hu: 200\n"


@pytest.fixture
def commission(synthct, tmp_path):
    def run(data, *options, sct=None):
        if sct is not None:
            write_scan(tmp_path / "vendor" / f"{data.name}.nii", sct)
            options += ("--sct", tmp_path / "vendor")
        done = synthct("commission", "--data", data, "-o", tmp_path / "report", "--overwrite", *options)
        if done.status == 2:
            return done
        report = read(tmp_path / "report/report.json")
        assert done.status == {"pass": 0, "fail": 3}[report["verdict"]]
        return report

    return run


def test_a_ct_against_itself_is_perfect_and_water_is_not(commission, phantom, case, tmp_path):
    report = commission(case, *COARSE, sct=phantom.ct)

    own, water = (report["cases"][0]["figures"][arm] for arm in ("sct", "water"))
    assert report["verdict"] == "pass"
    assert [value for name, value in own.items() if "gamma" in name] == [100] * 6
    assert (own["mae_hu"], own["bone_dice"]) == (0, 1)
    assert max(own["range_error_mm"], own["path_error_mm"], abs(own["photon_target_dose_percent"])) < 0.1
    assert water["mae_hu"] == pytest.approx(np.abs(phantom.ct.values[phantom.mask.values > 0]).mean(), rel=0.05)
    assert water["path_error_mm"] > 2
    assert water["range_error_mm"] > 1
    assert report["real_patients"] == 0
    with (tmp_path / "report/report.csv").open(encoding="utf-8-sig") as file:
        rows = {
            (row["image"], row["figure"]): float(row["value"]) for row in csv.DictReader(file) if not row["structure"]
        }
    assert rows["water", "range_error_mm"] == pytest.approx(water["range_error_mm"], abs=1e-5)


@pytest.mark.parametrize("with_mask", [False, True])
def test_so_is_a_real_ct_with_a_couch_and_more_body_than_its_mr(commission, real_data, tmp_path, with_mask):
    folder = shutil.copytree(
        real_data / "mr-ct-limbs/STS_001",
        tmp_path / "limb",
        ignore=None if with_mask else shutil.ignore_patterns("mask*"),
    )

    own = commission(folder, "--no-dose", sct=read_scan(folder / "ct.nii.gz"))["cases"][0]["figures"]["sct"]

    assert (own["mae_hu"], own["path_error_mm"]) == pytest.approx((0, 0), abs=0.01)


@pytest.mark.slow
def test_a_density_that_is_five_percent_high_shortens_the_range_by_as_much(commission, phantom, case, tmp_path):
    (tmp_path / "linear.csv").write_text("HU;SPR\n-1000;0\n0;1\n3000;4\n")
    denser = Scan((phantom.ct.values + np.float32(1000)) * np.float32(1.05) - 1000, phantom.ct.affine)

    tables = (f"--{kind}-table={tmp_path / 'linear.csv'}" for kind in ("density", "stopping-power"))

    report = commission(case, "--grid-mm=4", *tables, sct=denser)

    own = report["cases"][0]["figures"]["sct"]
    reaches_mm = np.array([98, 118]) + 11  # from the front and from the left, to just behind a ball of 15 mm
    assert own["path_error_percent"] == pytest.approx(5, abs=0.1)
    assert own["range_shift_mm"] == pytest.approx(-reaches_mm.mean() * 0.05 / 1.05, abs=0.8)
    assert own["photon_target_dose_percent"] == pytest.approx(-0.42 * 0.05 * 108, abs=0.7)
    assert report["verdict"] == "fail"
    assert any(fault.startswith("Path length") for fault in report["cases"][0]["faults"])


@pytest.mark.slow
def test_a_cases_own_structures_plan_and_doses_are_used(commission, phantom, case, tmp_path):
    folder = shutil.copytree(case, tmp_path / "planned")
    write_structures(folder / "rs.dcm", {"=Right": (-80, -10, 10), "PTV_1": (-40, -10, 12), "Left": (80, -10, 10)})
    write_photon_plan(folder / "rp.dcm", 270, (-40, -10, 0))
    dose = Scan(np.full(phantom.ct.values.shape, 2.0), phantom.ct.affine)
    write_dose(folder / "dose.dcm", dose)
    write_dose(folder / "dose_sCT.dcm", Scan(dose.values * 1.025, dose.affine))

    found = commission(folder, *COARSE, sct=phantom.ct)["cases"][0]

    means = {name: arms["ct"]["Dmean"] for name, arms in found["dvhs"]["photon"].items()}
    assert means["=Right"] > means["PTV_1"] == pytest.approx(100)
    assert means["Left"] < 60
    own = found["figures"]["sct"]
    assert (own["own_gamma_3_percent"], own["own_target_dose_percent"]) == pytest.approx((100, 2.5), abs=0.01)
    assert own["own_gamma_2_percent"] < 50
    assert ",'=Right," in (tmp_path / "report/report.csv").read_text()

    (folder / "dose_sCT.dcm").rename(folder / "dose2.dcm")
    commission(folder, sct=phantom.ct).refused("with sct in the name")


@pytest.mark.slow
def test_a_real_proton_plan_lands_at_its_isocentre(commission, real_data, tmp_path):
    shutil.unpack_archive(real_data / "dicom/headphantom-proton-plan.tar.xz", tmp_path, filter="data")
    exported, folder = tmp_path / "headphantom-proton-plan", tmp_path / "case"
    ct = cropped(read_scan(exported), np.s_[0::5, 0::5, 0::2])
    for role in ("ct", "cbct"):
        write_scan(folder / f"{role}.nii", ct)
    for path in exported.glob("R[NS]*"):
        shutil.copy(path, folder)

    found = commission(folder, "--grid-mm=4", sct=ct)["cases"][0]

    assert "plan's own spots" in " ".join(found["notes"])
    doses = {name: arms["ct"] for name, arms in found["dvhs"]["proton"].items()}
    assert doses["BrainStem"]["D50"] > 0.8 * doses["CTV"]["D2"]  # the spots surround the isocentre, which lies in it
    assert doses["BODY"]["D50"] < 1
    assert found["figures"]["sct"]["proton_gamma_1_percent"] == 100


def test_a_contour_within_another_is_a_hole(tmp_path):
    write_structures(tmp_path / "rs.dcm", {"wall": (10, -5, 20, 10)})
    affine = np.diag([-1.0, -1.0, 1.0, 1.0])
    affine[:3, 3] = 30, 30, -14.5

    masks, target = rt.read_structures(tmp_path / "rs.dcm", Scan(np.zeros((70, 70, 30)), affine), "1.2.3")

    assert target is None
    assert masks["wall"].sum() == pytest.approx(np.pi * (20**2 - 10**2) * 18, rel=0.02)
    assert np.argwhere(masks["wall"]).mean(axis=0) == pytest.approx([40, 25, 14.5], abs=0.1)


@pytest.mark.parametrize(("position", "from_left"), [("HFS", True), ("FFS", False), ("HFP", False)])
def test_a_plans_beam_comes_from_the_side_that_the_patients_position_gives(tmp_path, position, from_left):
    write_photon_plan(tmp_path / "rp.dcm", 90, (0, 0, 0), position)
    angles = engine.given_photon_beams(pydicom.dcmread(tmp_path / "rp.dcm"))[0]
    body = Scan(np.ones((9, 9, 9), bool), np.diag([-5.0, -5.0, 5.0, 1.0]))

    plan = engine.photon_plan(body, body.values.astype(np.float32), body.values, angles)

    assert plan.directions[0] == pytest.approx([-1 if from_left else 1, 0, 0], abs=1e-6)


def test_the_worst_case_comes_first_and_a_missing_one_is_refused(commission, cohort, tmp_path):
    for name, offset in {"anna": 10, "boris": 45, "chen": 0}.items():
        ct = read_scan(cohort / name / "ct.nii.gz")
        write_scan(tmp_path / f"theirs/{name}/sct.nrrd", Scan(ct.values + offset * (ct.values > -500), ct.affine))

    report = commission(cohort, "--sct", tmp_path / "theirs", "--no-dose")

    assert [(case["name"], case["verdict"]) for case in report["cases"]] == [
        ("boris", "fail"),
        ("anna", "pass"),
        ("chen", "pass"),
    ]
    assert report["summary"]["sct"]["soft_tissue_error_hu"] == pytest.approx({"mean": 55 / 3, "worst": 45}, abs=0.01)
    shutil.rmtree(tmp_path / "theirs/chen")
    commission(cohort, "--sct", tmp_path / "theirs", "--no-dose").refused("no synthetic CT of chen")
    commission(cohort, "--model", tmp_path / "theirs").refused("--sct")


def test_what_a_model_was_trained_on_is_refused_even_when_cropped_and_saved_again(commission, train, phantom, tmp_path):
    noise = np.random.default_rng(0).normal(0, 20, phantom.ct.values.shape).astype(np.int16)
    scans = vars(phantom) | {"ct": Scan(phantom.ct.values + noise, phantom.ct.affine)}
    for role, scan in scans.items():
        write_scan(tmp_path / f"cases/anna/{role}.nii.gz", scan)
        write_scan(tmp_path / f"again/other/{role}.mha", cropped(scan, np.s_[2:, 1:, 1:]).oriented("RAS"))
    train(tmp_path / "cases", tmp_path / "run", stages="finetune_l1", max_steps=1).ok()

    commission(tmp_path / "cases", "--model", tmp_path / "run").refused("trained or validated on", "anna")
    commission(tmp_path / "again", "--model", tmp_path / "run").refused("trained or validated on", "other")
    assert (
        commission(as_real(small_phantom(1), tmp_path / "new"), "--model", tmp_path / "run", "--no-dose")[
            "real_patients"
        ]
        == 1
    )


def test_the_shipped_model_refuses_a_part_of_a_ct_that_it_was_trained_on(commission, real_data, tmp_path):
    ct = cropped(read_scan(real_data / "ct-body/pelvis002.nii.gz"), (slice(0, None), slice(0, None), slice(20, 90)))
    write_scan(tmp_path / "case/ct.nii", ct)
    write_scan(tmp_path / "case/cbct.nii", Scan(0.9 * ct.values - 100, ct.affine))

    commission(tmp_path / "case", "--model", BUNDLE).refused("trained or validated on")


@pytest.mark.checked
@pytest.mark.slow
def test_only_an_accepted_commissioning_of_these_weights_takes_the_label_off(
    synthct, commission, phantom, case, tmp_path
):
    site, folder, source = tmp_path / "site.yaml", tmp_path / "report", export(phantom.cbct, tmp_path / "cbct")
    lax = (
        "path_error_percent",
        "proton_gamma_percent",
        "photon_gamma_percent",
        "range_error_mm",
        "target_dose_percent",
    )
    site.write_text(UNJUDGED + "".join(f"  {name}: off\n" for name in lax))
    accept = ("accept", folder, "--physicist", "Łucja Test")

    def label(*options):
        synthct("predict", "cbct", source, "-o", tmp_path / "out", "--site", site, "--overwrite", *options).ok()
        return load(tmp_path / "out")[0][0]

    report = commission(as_real(small_phantom(1), tmp_path / "one"), "--model", BUNDLE, "--site", site, *COARSE)
    assert report["recipe"]["weights_sha256"] == [read(BUNDLE / "models/model.json")["weights_sha256"]]
    synthct(*accept).refused("1 real patients, and needs 5")
    write_json(folder / "report.json", report | {"real_patients": 5})  # in place of four more patients
    site.write_text("commissioned: report\n")
    synthct("predict", "cbct", source, "-o", tmp_path / "out", "--site", site).refused("has not been accepted")

    synthct(*accept).ok()

    assert "research" not in label().SeriesDescription + label().DerivationDescription
    assert "accepted by Łucja Test" in label().DerivationDescription
    assert_valid(sorted((tmp_path / "out").iterdir())[:1])
    assert "research only" in label("--no-qa").SeriesDescription
    assert "research only" in label("--model", BUNDLE, "--model", BUNDLE).SeriesDescription
    commission(case, "--model", BUNDLE).refused("accepted commissioning")
    write_json(folder / "report.json", report | {"real_patients": 6})
    synthct("predict", "cbct", source, "-o", tmp_path / "new", "--site", site).refused("not the one that was accepted")


def test_simulated_cases_never_count_even_without_their_record(synthct, commission, tmp_path):
    for seed in range(5):
        small_phantom(seed, slices=7 + seed).write(tmp_path / "drawn" / f"P{seed}")
    (tmp_path / "site.yaml").write_text(UNJUDGED)

    report = commission(
        tmp_path / "drawn", "--model", write_model(tmp_path / "m"), "--no-dose", "--site", tmp_path / "site.yaml"
    )

    assert report["real_patients"] == 0
    synthct("accept", tmp_path / "report", "--physicist", "A").refused("0 real patients")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mae: 3", "unknown tolerance"),
        ("patients: 1", "at least 5"),
        ("mae_hu: 1,000", "Give a number"),
        ("shift_mm: off", "Give a number"),
    ],
)
def test_a_tolerance_that_cannot_be_meant_is_refused(commission, case, tmp_path, text, cause):
    (tmp_path / "site.yaml").write_text(f"tolerances:\n  {text}\n")

    commission(case, "--model", BUNDLE, "--site", tmp_path / "site.yaml").refused(cause)
