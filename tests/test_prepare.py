import csv
import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from pydicom import uid
from scipy import ndimage

from dicom_support import FRAME, export, item, save
from registration import centre_of, errors, found_in, offset
from support import ball, changed, positions_lps_mm, read, small_phantom, snapshot
from synthct.errors import Refusal
from synthct.geometry import LPS_TO_RAS, Scan, cropped
from synthct.io.scans import read_scan, write_scan
from synthct.preparation.face import face_on, find_brain
from synthct.simulation.phantom import draw_head
from synthct.warp import warp

CENTRE = np.array([0, 0, 0, 1.0])


@pytest.fixture(scope="module")
def body():
    return small_phantom(slices=20)


@pytest.fixture
def prepare(synthct, tmp_path):
    def run(scan, ct, *options, modality="cbct"):
        paths = []
        for name, one in (("scan.nii", scan), ("ct.nii", ct)):
            paths.append(one if isinstance(one, Path) else tmp_path / name)
            if isinstance(one, Scan):
                write_scan(paths[-1], one)
        return synthct("prepare", modality, paths[0], "--ct", paths[1], "-o", tmp_path / "case", *options)

    return run


def like(case, scan):
    """A scan's values on a prepared case's grid."""
    mask = read_scan(case / "mask.nii.gz")
    return warp(scan, mask.affine, mask.values.shape, 0).values


def test_a_cut_cbct_and_a_short_ct_from_the_registration_object(prepare, body, tmp_path):
    x, y, z = positions_lps_mm(body.ct)
    couch = (np.abs(y - 104) < 2) & (np.abs(x) < 40)
    cbct = changed(changed(body.cbct, couch, 0), (np.hypot(x, y) > 108) | (z < -24), -1000)
    matrix = np.diag([-1.0, 1, -1, 1])  # as for a patient who lay feet first; no search would find it
    matrix[:3, 3] = 40, -25, 300
    ct = cropped(body.ct, np.s_[0:88, 0:72, 0:16])
    export(Scan(ct.values, matrix @ ct.affine), tmp_path / "raw/ct", FrameOfReferenceUID="1.8")
    to_ct = item(FrameOfReferenceTransformationMatrix=(LPS_TO_RAS @ matrix @ LPS_TO_RAS).ravel().tolist())
    entry = item(FrameOfReferenceUID=FRAME, MatrixRegistrationSequence=[item(MatrixSequence=[to_ct])])
    about = {"SOPClassUID": uid.SpatialRegistrationStorage, "SOPInstanceUID": "1.7", "FrameOfReferenceUID": "1.8"}
    save([item(**about, RegistrationSequence=[entry])], tmp_path / "raw", "RE.dcm")

    prepare(export(cbct, tmp_path / "raw/cbct"), tmp_path / "raw/ct").ok()

    case = tmp_path / "case"
    assert read(case / "case.json")["registration"]["start"] == "registration object"
    # The two share 42 mm of a phantom that hardly changes along the patient, which leaves the tilt loosely held.
    assert max(errors(found_in(case) @ matrix, np.eye(4), CENTRE)) < 2
    own, moved, mask = (read_scan(case / f"{role}.nii.gz") for role in ("cbct", "ct", "mask"))
    assert np.array_equal(own.values, like(case, cbct).round())
    assert np.abs(moved.values - like(case, body.ct))[mask.values > 0].mean() < 20
    x, y, z = positions_lps_mm(mask)[:, mask.values > 0]
    assert (np.hypot(x, y).max() < 106, y.max() < 101, z.min() > -22, z.max() < 19) == (True,) * 4
    assert mask.values[ball(mask, (44, -32, 4), 8)].all()
    assert mask.values.shape[2] < 16
    for path in case.iterdir():
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert not any(
            word in content for word in (b"MRN4711", b"ller^Zo", b"19540607", b"20240229", b"raw/", b"1.2.3")
        )


def test_a_thin_slab_that_lay_right_is_not_tilted(prepare, tmp_path):
    slab = small_phantom(slices=8)

    prepare(slab.cbct, slab.ct).ok()

    assert max(errors(found_in(tmp_path / "case"), np.eye(4), CENTRE)) < 0.5


@pytest.mark.slow
def test_a_head_is_registered_and_defaced(prepare, tmp_path):
    head, case = draw_head((62, 76, 70), (3.0, 3.0, 3.0)), tmp_path / "case"
    matrix = offset(np.random.default_rng(1), CENTRE)

    prepare(head.mr, Scan(head.ct.values, matrix @ head.ct.affine), "--deface", modality="mr").ok()

    mm, degrees = errors(found_in(case) @ matrix, np.eye(4), CENTRE)
    assert (mm < 1, degrees < 0.5) == (True, True)
    mr, ct, mask = (read_scan(case / f"{role}.nii.gz") for role in ("mr", "ct", "mask"))
    x, y, z = positions_lps_mm(mr)
    face, vault = (y < -60) & (z < -50), (x / 71) ** 2 + (y / 91) ** 2 + ((z - 15) / 69) ** 2 < 1
    assert like(case, head.mask)[face].sum() > 500
    assert (mr.values[face].max(), ct.values[face].max(), mask.values[face].max()) == (0, -1000, 0)
    assert np.abs(mr.values - like(case, head.mr))[vault].max() < 0.01
    assert mask.values[vault].all()


@pytest.mark.parametrize("name", ["1BA058", "1BB026"])
def test_defacing_spares_a_real_brain_and_vault(real_data, name):
    ct = read_scan(real_data / f"ct-head/{name}.nii.gz").oriented()
    brain = find_brain(ct)

    face = face_on(ct, np.eye(4), brain)

    assert 1200 < brain.mask.values.sum() * 0.008 < 1800  # ml
    top = np.flatnonzero((ct.values > 300).any(axis=(0, 1)))[-1]
    assert not face[..., top - 75 :].any()
    assert not face[:, ct.values.shape[1] * 6 // 10 :].any()
    assert (ct.values[face] > -500).sum() > 100_000  # mm³


def test_no_face_is_guessed(head, phantom):
    on_its_side = Scan(head.ct.values.swapaxes(0, 1).astype(np.float32), head.ct.affine)
    for ct, cause in ((on_its_side, "does not face forwards"), (phantom.ct, "no brain")):
        with pytest.raises(Refusal, match=cause):
            face_on(ct, np.eye(4), find_brain(ct))


@pytest.mark.slow
def test_deforming_follows_a_bulge(prepare, body, tmp_path):
    x, y, _ = positions_lps_mm(body.ct)
    indices = np.indices(x.shape).astype(float)
    indices[1] += 2 * np.exp(-((x - 40) ** 2 + (y + 20) ** 2) / (2 * 40**2))  # by up to 6 mm
    bent = Scan(
        ndimage.map_coordinates(body.ct.values.astype(np.float32), indices, order=1, mode="nearest"), body.ct.affine
    )
    scans = export(body.cbct, tmp_path / "cbct"), export(bent, tmp_path / "ct")

    prepare(*scans, "--deformable").ok()

    case = tmp_path / "case"
    inside, true = read_scan(case / "mask.nii.gz").values > 0, like(case, body.ct)
    # Smoothing cancels the blur that resampling gives an edge, and keeps its displacement.
    differences = (values - true for values in (like(case, bent), read_scan(case / "ct.nii.gz").values))
    before, after = (np.abs(ndimage.gaussian_filter(one * inside, 1.5))[inside].mean() for one in differences)
    assert after < 0.5 * before
    prepare(*scans).refused("other settings")


@pytest.mark.slow
def test_a_mirrored_ct_is_set_aside(prepare, body, tmp_path):
    outcome = prepare(body.cbct, Scan(body.ct.values[::-1], body.ct.affine))

    assert outcome.status == 3
    assert "left and right swapped" in outcome.stdout
    assert sorted(path.name for path in (tmp_path / "case").iterdir()) == ["case.json", "overlay.png"]


@pytest.mark.slow
def test_a_known_offset_on_a_real_pair(prepare, real_data, tmp_path):
    folder, case = real_data / "mr-ct-limbs/STS_043", tmp_path / "case"
    ct = read_scan(folder / "ct.nii.gz")
    prepare(folder / "mr.nii.gz", ct, modality="mr").ok()
    reference, centre = found_in(case), centre_of(case)
    matrix = offset(np.random.default_rng(2), centre)

    prepare(folder / "mr.nii.gz", Scan(ct.values, matrix @ ct.affine), "--overwrite", modality="mr").ok()

    mm, degrees = errors(found_in(case) @ matrix, reference, centre)
    assert (mm < 1, degrees < 0.5) == (True, True)
    assert errors(reference, np.eye(4), centre)[0] < 3


def test_a_stranger_s_thigh_that_fits_in_a_small_part_is_set_aside(prepare, real_data):
    limbs = real_data / "mr-ct-limbs"

    outcome = prepare(limbs / "STS_035/mr.nii.gz", limbs / "STS_012/ct.nii.gz", modality="mr")

    assert (outcome.status, "SET ASIDE, since its quality" in outcome.stdout) == (3, True)


@pytest.mark.slow
def test_a_cohort(synthct, train, head, tmp_path):
    raw, out, key = tmp_path / "raw", tmp_path / "out", tmp_path / "key.csv"
    phantoms = [small_phantom(seed, slices=10 + seed // 2) for seed in range(3)]
    export(phantoms[0].ct, raw / "Smith John/Planning CT")
    export(phantoms[0].cbct, raw / "Smith John/fx1/CBCT")
    export(phantoms[2].ct, raw / "=Jones/ct", PatientID="2")
    export(phantoms[2].cbct, raw / "=Jones/cbct", PatientID="2")
    export(head.ct, raw / "Khan/ct", PatientID="3")
    export(phantoms[2].cbct, raw / "Khan/cbct", PatientID="3")
    export(phantoms[2].cbct, raw / "Adams/cbct", PatientID="4")
    command = ("prepare", "cbct", raw, "-o", out, "--key", key)

    outcome = synthct(*command).refused("2 prepared, 1 set aside, 1 refused")
    assert "Adams/cbct: It has no CT" in outcome.stderr
    assert not any(name in outcome.stdout + str(list(out.rglob("*"))) for name in ("Smith", "Jones", "Khan"))

    shutil.rmtree(raw / "Adams")
    shutil.move(raw / "=Jones", tmp_path)  # its row in the key must stay
    export(phantoms[1].cbct, raw / "Smith John/fx2/CBCT")
    before = snapshot(out)
    outcome = synthct(*command)
    assert (outcome.status, outcome.stderr.count("Registering"), outcome.stderr.count("done before")) == (3, 1, 2)
    assert before.items() <= snapshot(out).items()

    with key.open() as file:
        cases = {Path(row["scan"]).relative_to(raw).as_posix(): row["case"] for row in csv.DictReader(file)}
    train(out, tmp_path / "run", max_steps=1).ok()
    split = read(tmp_path / "run/split.json")["cases"]
    assert cases["Khan/cbct"] not in split
    patients = [split[cases[name]]["patient"] for name in ("Smith John/fx1/CBCT", "Smith John/fx2/CBCT", "=Jones/cbct")]
    assert patients[0] == patients[1] != patients[2]


def test_refusals(prepare, synthct, phantom, tmp_path):
    cbct = export(phantom.cbct, tmp_path / "raw/cbct")

    prepare(cbct, export(phantom.ct, tmp_path / "other", PatientBirthDate="19990101")).refused("another patient")
    prepare(cbct, cbct).refused("the very scan")
    prepare(cbct, phantom.ct, modality="mr").refused("is a CT or a CBCT")
    prepare(cbct, Scan(phantom.ct.values + 1000, phantom.ct.affine)).refused("not in HU")
    prepare(cbct, phantom.ct, "--registration", cbct).refused("no rigid DICOM registration")
    prepare(cbct, phantom.ct, "--min-quality", 2).refused("from 0 to 1")
    synthct("prepare", "cbct", tmp_path / "raw", "-o", tmp_path / "raw/out").refused("within each other")
    synthct("prepare", "cbct", tmp_path / "raw", "-o", tmp_path / "case", "--key", tmp_path / "case/k").refused(
        "elsewhere"
    )
    assert not (tmp_path / "case").exists()
