import json
import os
import socket
import subprocess
import sys
import urllib.request
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from dicom_agreement import read_with
from dicom_support import FRAME, NAME, assert_same, assert_valid, enhanced, export, load, program, run, save, slices_of
from mr_support import rescanned
from support import ball, positions_lps_mm, read, run_bundle, snapshot
from synthct.cli import main
from synthct.dicom.identity import POSITIONS
from synthct.geometry import Scan
from synthct.io.folders import is_dicom
from synthct.io.scans import read_scan
from synthct.transforms.load import LoadScand
from synthct.transforms.save import SaveScand
from synthct.transforms.tensors import as_tensor


@pytest.fixture(scope="module")
def written(phantom, identity_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    affine = phantom.cbct.affine.copy()
    affine[:3, 3] += 1 / 3, -200 / 7, 1e-9
    slices = slices_of(Scan(phantom.cbct.values, affine), PatientPosition="FFP", KVP=125, StudyDate="", PatientSex="U")
    for one in slices:
        one.private_block(0x0011, "Scanner Works", create=True).add_new(1, "LO", "secret")
    source = save(slices, folder / "source")
    for name in ("series", "sct.nii"):
        main(["predict", "cbct", str(source), "-o", str(folder / name), "--model", str(identity_model), "--no-qa"])
    return SimpleNamespace(source=source, slices=slices, series=folder / "series", sct=read_scan(folder / "sct.nii"))


@pytest.fixture
def to_series(synthct, written, identity_model):
    def run_(output, *options, source=written.source):
        return synthct("predict", "cbct", source, "-o", output, "--model", identity_model, *options)

    return run_


def test_the_series_joins_its_source_s_study(written, identity_model):
    slices, _ = load(written.series)
    digest = read(identity_model / "model.json")["weights_sha256"]

    assert len({one.SOPInstanceUID for one in [*slices, *written.slices]}) == 2 * len(slices)
    assert len({one.SeriesInstanceUID for one in [*slices, *written.slices]}) == 2
    for one, source in zip(slices, written.slices, strict=True):
        assert (one.PatientName, one.PatientID, one.PatientBirthDate) == (NAME, "MRN4711", "19540607")
        assert (one.StudyInstanceUID, one.FrameOfReferenceUID, one.PatientPosition) == ("1.2.3", FRAME, "FFP")
        assert (one.SOPClassUID.name, one.ImageType) == ("CT Image Storage", ["DERIVED", "SECONDARY", "AXIAL"])
        assert one.SeriesDescription == f"UNCHECKED synthetic CT, for research only, {digest[:8]}"
        assert digest in one.DerivationDescription
        assert "cbct2ct_mae_swinir" in one.DerivationDescription
        assert [image.ReferencedSOPInstanceUID for image in one.SourceImageSequence] == [source.SOPInstanceUID]
        assert (one.Manufacturer, one.StationName, one.KVP) == ("synthct", "synthct", None)
        assert not any(element.is_private for element in one)
    assert sorted(path.name for path in written.series.parent.iterdir()) == ["sct.nii", "series", "source"]


def test_it_is_valid(written):
    assert_valid(sorted(written.series.iterdir()))


@pytest.mark.parametrize("reader", ["dcm2niix", "plastimatch"])
def test_another_reader_finds_the_same_hu_in_the_same_places(written, reader):
    program(reader)

    assert_same(read_with(reader, written.series), written.sct, within=0.5)


def test_orthanc_takes_it_from_storescu(written, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        http, dicom = first.getsockname()[1], second.getsockname()[1]
    settings = {
        "HttpPort": http,
        "DicomPort": dicom,
        "StorageDirectory": str(tmp_path),
        "IndexDirectory": str(tmp_path),
        "RemoteAccessAllowed": False,
        "DicomAlwaysAllowStore": False,
        "DicomCheckModalityHost": True,
        "DicomModalities": {"test": ["STORESCU", "127.0.0.1", 104]},
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def stored():
        with opener.open(f"http://127.0.0.1:{http}/series?expand", timeout=10) as answer:
            return json.load(answer)

    with subprocess.Popen([program("Orthanc"), tmp_path / "orthanc.json"], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Orthanc has started" in line for line in server.stderr)
            sent = run("storescu", "127.0.0.1", dicom, *written.series.iterdir())
            assert sent.returncode == 0, sent.stderr
            (series,) = stored()
        finally:
            server.kill()
    assert len(series["Instances"]) == len(written.slices)
    assert "for research only" in series["MainDicomTags"]["SeriesDescription"]


@given(
    angles=st.tuples(*[st.sampled_from([0, 90, 180]) | st.floats(-60, 60)] * 3),
    spacing=st.tuples(*[st.floats(1, 2.5)] * 3),
    position=st.sampled_from(POSITIONS),
)
def test_any_source_gives_square_axial_slices_with_things_in_place(tmp_path_factory, angles, spacing, position):
    folder, affine = tmp_path_factory.mktemp("any"), np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * spacing
    affine[:3, 3] = 100 / 3, -70, 1000 / 7
    grid = Scan(np.zeros((28, 26, 24)), affine)
    marker = ball(grid, positions_lps_mm(grid)[:, 19, 8, 15], 4.5)
    source = export(Scan(1000.0 * marker, affine), folder / "mr", "MR", PatientPosition=position, EchoTime=4)

    SaveScand("image")({**LoadScand("image")({"image": source}), "output": folder / "out"})

    slices, scan = load(folder / "out")
    assert np.allclose(np.diff([one.ImagePositionPatient for one in slices], axis=0), (0, 0, slices[0].SliceThickness))
    for one in slices:
        assert one.ImageOrientationPatient == [1, 0, 0, 0, 1, 0]
        assert one.PixelSpacing[0] == one.PixelSpacing[1]
        assert (one.PatientPosition, one.Modality, "EchoTime" in one) == (position, "CT", False)
        assert all(len(str(number)) <= 16 for number in (*one.ImagePositionPatient, *one.PixelSpacing))
    centre = np.average(positions_lps_mm(scan).reshape(3, -1), 1, scan.values.clip(0).ravel())
    assert np.linalg.norm(centre - positions_lps_mm(grid)[:, marker].mean(axis=1)) < 0.25


def test_a_sagittal_oblique_mr(synthct, head, tmp_path):
    source = export(rescanned(head.mr, (8, 84, 5), (4, 3.5, 5), (66, 72, 44)), tmp_path / "mr", "MR", EchoTime=4)
    for name in ("series", "sct.nii"):
        synthct("predict", "mr", source, "-o", tmp_path / name).ok()

    (_, series), file = load(tmp_path / "series"), read_scan(tmp_path / "sct.nii")
    indices = np.linalg.inv(file.affine) @ series.affine
    expected = ndimage.affine_transform(file.values, indices, output_shape=series.values.shape, order=1, cval=np.nan)
    assert np.nanmax(np.abs(series.values - expected)) < 0.6
    assert (series.values > -500).sum() * series.spacing_mm.prod() == pytest.approx(
        (file.values > -500).sum() * file.spacing_mm.prod(), rel=0.03
    )
    assert_valid(sorted((tmp_path / "series").iterdir())[20:23])


def test_hu_are_rounded_and_clipped(tmp_path):
    values = np.resize(np.float32([-40000, -1024.4, -0.6, 0.4, 3071.5, 9000, 70000, 12]), (2, 2, 2))

    SaveScand()({"pred": as_tensor(Scan(values, np.diag([-2.0, -2, 2, 1]))), "output": tmp_path / "out"})

    assert load(tmp_path / "out")[1].values.ravel().tolist() == [-1024, -1024, -1, 0, 3072, 9000, 31743, 12]


@pytest.mark.parametrize(
    ("charset", "name", "station", "expected"),
    [
        ("ISO_IR 144", "Иванов^Пётр", "CT1", "ISO_IR 144"),
        ("ISO_IR 144", "Иванов^Пётр", "Süd", ["ISO 2022 IR 144", "ISO 2022 IR 100"]),
        ("ISO_IR 144", "Ivanov^Pyotr", "Süd", "ISO_IR 192"),
        ("ISO_IR 100", "Müller^Zoë", "東京ü", ["ISO 2022 IR 100", "ISO 2022 IR 87"]),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎", "Zürich", ["", "ISO 2022 IR 87", "ISO 2022 IR 100"]),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou", "Zürich", "ISO_IR 192"),
        ("ISO_IR 13", "ﾔﾏﾀﾞ^ﾀﾛｳ", "東京", ["ISO 2022 IR 13", "ISO 2022 IR 87"]),
        ("ISO_IR 13", "Yamada^Tarou", "東京", "ISO_IR 192"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎", "CT1", ["", "ISO 2022 IR 87"]),
        ("ISO_IR 192", "王^小东", "CT1", "ISO_IR 192"),
    ],
)
def test_names_survive(phantom, tmp_path, charset, name, station, expected):
    source = export(phantom.ct, tmp_path / "in", SpecificCharacterSet=charset, PatientName=name)
    (tmp_path / "site.yaml").write_text(f"station_name: {station}", encoding="utf-8")

    SaveScand("image", site_file=tmp_path / "site.yaml")(
        {**LoadScand("image")({"image": source}), "output": tmp_path / "out"}
    )

    one = load(tmp_path / "out")[0][0]
    assert (one.PatientName, one.StationName, one.SpecificCharacterSet) == (name, station, expected)
    assert_valid([one.filename])


@pytest.mark.parametrize("stated", ["ISO_IR 100", "ISO_IR 192", "ISO 2022 IR 6", ""])
def test_a_name_in_another_character_set_than_is_stated_keeps_its_bytes(phantom, tmp_path, stated):
    name = "Тест^Фантомы".encode("cp1251")
    source = export(phantom.ct, tmp_path / "in", SpecificCharacterSet=stated, PatientName="N" * len(name))
    for file in source.iterdir():
        file.write_bytes(file.read_bytes().replace(b"N" * len(name), name))
    (tmp_path / "site.yaml").write_text("institution: Клиника", encoding="utf-8")

    SaveScand("image", site_file=tmp_path / "site.yaml")(
        {**LoadScand("image")({"image": source}), "output": tmp_path / "out"}
    )

    one = pydicom.dcmread(tmp_path / "out/sct0001.dcm")
    assert one.get_item("PatientName").value == name
    assert one.InstitutionName == "Клиника"


def test_an_enhanced_sources_frames_are_referred_to_and_all_warnings_are_given(to_series, phantom, tmp_path):
    cut = Scan(phantom.cbct.values[:70], phantom.cbct.affine)

    to_series(tmp_path / "out", source=save([enhanced(slices_of(cut)[::-1])], tmp_path / "in")).ok()

    slices, _ = load(tmp_path / "out")
    assert [one.SourceImageSequence[0].ReferencedFrameNumber for one in slices] == list(range(10, 0, -1))
    assert slices[0].SeriesDescription.startswith("TRUNCATED UNCHECKED synthetic CT, for research only")
    assert slices[0].SyntheticData == "YES"


@pytest.mark.parametrize(
    ("patient", "name", "folder"), [("850101_1234", "Doe, Jo", "2025_01"), ("RT#4471", "00000", "1e3")]
)
def test_text_and_paths_on_monai_s_command_line_arrive_as_typed(
    phantom, identity_model, tmp_path, patient, name, folder
):
    phantom.write(tmp_path / "1.10")
    settings = {"patient_id": patient, "patient_name": name, "dataset_dir": "1.10", "output_file": folder, "qa": False}

    run_bundle("inference", ["inference.yaml"], tmp_path, model_dir=identity_model, **settings).ok()

    one = load(tmp_path / folder)[0][0]
    assert (one.PatientID, one.PatientName) == (patient, name)


def test_an_id_that_yaml_took_for_a_number_is_refused(run_here, case, tmp_path):
    run_here("inference.yaml", dataset_dir=case, output_file=tmp_path / "out", patient_id=83).refused("in quotes")


def test_a_file_names_no_patient(to_series, case, phantom, tmp_path):
    outcome = to_series(tmp_path / "a", source=case / "cbct.nii.gz").ok()
    stated = ("--patient-id", "007", "--patient-name", "$O'Neil^@Ann#1", "--patient-position", "ffs")
    to_series(tmp_path / "b", *stated, source=case / "cbct.nii.gz").ok()

    (made_up, *_), scan = load(tmp_path / "a")
    assert f"PatientID {made_up.PatientID}, PatientPosition HFS" in outcome.stderr
    assert made_up.PatientName
    assert scan.values[ball(scan, (44, -32, 4), 6)].max() < -800  # the stomach's gas is on the left
    one = load(tmp_path / "b")[0][0]
    assert (one.PatientID, one.PatientName, one.PatientPosition) == ("007", "$O'Neil^@Ann#1", "FFS")
    assert_valid([made_up.filename])


def test_a_dicom_source_is_neither_relabelled_nor_taken_as_hfs(to_series, phantom, tmp_path):
    to_series(tmp_path / "out", "--patient-id", "other").refused("another PatientID")
    silent = export(phantom.cbct, tmp_path / "in", PatientPosition="")
    to_series(tmp_path / "out", source=silent).refused("--patient-position")
    to_series(tmp_path / "out", "--patient-position", "HFP", source=silent).ok()

    assert load(tmp_path / "out")[0][0].PatientPosition == "HFP"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_site_s_equipment(to_series, tmp_path, encoding):
    text = (
        "station_name: 007\r\nManufacturer: no\r\nmodel name: Big Bore # ours\r\nKVP: '120'\r\nconvolution_kernel:\r\n"
    )
    (tmp_path / "site.yaml").write_bytes(text.encode(encoding))

    to_series(tmp_path / "out", "--site", tmp_path / "site.yaml").ok()

    one = load(tmp_path / "out")[0][0]
    assert (one.StationName, one.Manufacturer, one.ManufacturerModelName) == ("007", "no", "Big Bore")
    assert (one.KVP, one.ConvolutionKernel) == (120, "")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("station: A", "unknown setting 'station'"),
        ("station_name: seventeen letters", "too long"),
        ("kvp: 120 kV", "number of kilovolts"),
        ("kvp: 120\nKVP: 100", "twice"),
        (r"manufacturer: a\b", "backslash"),
        ("kvp=120", "holds no settings"),
    ],
)
def test_a_bad_site_file(to_series, tmp_path, text, cause):
    (tmp_path / "site.yaml").write_text(text)

    to_series(tmp_path / "out", "--site", tmp_path / "site.yaml").refused(cause)
    assert not (tmp_path / "out").exists()


def test_nothing_is_overwritten_unasked_and_only_our_own_when_asked(to_series, written, phantom, tmp_path):
    longer = Scan(np.tile(phantom.cbct.values, 2), phantom.cbct.affine)
    (tmp_path / "out").mkdir()
    to_series(tmp_path / "out", source=export(longer, tmp_path / "longer")).ok()
    (tmp_path / "out/notes.txt").write_text("mine")
    before = snapshot(tmp_path)

    to_series(tmp_path / "out").refused("--overwrite")
    to_series(tmp_path / "longer", "--overwrite").refused("did not write")
    to_series(tmp_path, "--overwrite").refused("other folders")
    to_series(written.source, "--overwrite").refused("one of the inputs")
    assert snapshot(tmp_path) == before

    to_series(tmp_path / "out", "--overwrite").ok()
    assert_same(load(tmp_path / "out")[1], written.sct, within=0.5)
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_a_full_disk_leaves_the_old_series(to_series, tmp_path, monkeypatch):
    to_series(tmp_path / "out").ok()
    before, save_as = snapshot(tmp_path), pydicom.Dataset.save_as

    def fail_at_the_sixth(self, *arguments, **options):
        if self.InstanceNumber == 6:
            raise OSError(28, "No space left on device")
        save_as(self, *arguments, **options)

    monkeypatch.setattr(pydicom.Dataset, "save_as", fail_at_the_sixth)
    to_series(tmp_path / "out", "--overwrite").refused("No space left")
    to_series(tmp_path / "new").refused("No space left")

    assert snapshot(tmp_path) == before
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


STALLING_WRITER = """
import sys, time, pathlib, numpy, pydicom
from synthct.dicom import header, identity, writer
from synthct.geometry import Scan
save_as = pydicom.Dataset.save_as
def stall(self, *arguments, **options):
    if self.InstanceNumber == 4:
        print("stalled", flush=True)
        time.sleep(60)
    save_as(self, *arguments, **options)
pydicom.Dataset.save_as = stall
scan = Scan(numpy.zeros((8, 8, 8)), numpy.eye(4))
about = header.series_header(identity.Patient().attributes(None, scan), {}, header.Derivation("none"))
writer.write_series(pathlib.Path(sys.argv[1]), scan, about)
"""


@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_a_kill_leaves_no_slices(to_series, tmp_path, how):
    command = [sys.executable, "-c", STALLING_WRITER, tmp_path / "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as writer:
        assert writer.stdout.readline() == "stalled\n"
        to_series(tmp_path / "out").refused("Another process")
        getattr(writer, how)()

    assert not any(map(is_dicom, tmp_path.rglob("*")))
    assert any(tmp_path.iterdir()) == (how == "kill" or os.name == "nt")  # Windows only kills
    to_series(tmp_path / "out").ok()
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_dicom_cohort_through_monai_s_command_line(synthct, phantom, written, identity_model, tmp_path):
    for name in ("a", "b"):
        export(phantom.cbct, tmp_path / "cases" / name / "CBCT/2024", PatientID=name)
        export(phantom.ct, tmp_path / "cases" / name / "ct", PatientID=name)
    settings = {"dataset_dir": "cases", "output_dir": "out", "model_dir": identity_model}

    run_bundle("evaluate", ["evaluate.yaml"], tmp_path, **settings).ok()

    slices, scan = load(tmp_path / "out/b/sct")
    assert slices[0].PatientID == "b"
    assert np.abs(scan.values - written.sct.values).max() <= 0.5
    alone = synthct("evaluate", tmp_path / "out/b/sct", "--ct", tmp_path / "cases/b/ct", "--json").ok()
    assert read(tmp_path / "out/summary.json")["mae"] == pytest.approx(json.loads(alone.stdout)["mae"])


def test_predicting_does_not_load_elastix(written, tmp_path):
    code = (
        "import sys; from synthct.cli import main; main(sys.argv[1:]); assert 'itk._ElastixPython' not in sys.modules"
    )
    arguments = ["predict", "cbct", written.source, "-o", tmp_path / "out"]

    assert subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True).returncode == 0
