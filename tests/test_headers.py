"""Headers that say something unusual: each gives the true scan, or a refusal that names the cause."""

import nibabel as nib
import numpy as np
import pytest
from pydicom import uid

from dicom_support import assert_same, enhanced, export, item, save, slices_of
from synthct.geometry import LPS_TO_RAS, Scan
from synthct.io.scans import read_scan, write_scan

AFFINE = np.array([[0, 2.0, 0, 10], [-3, 0, 0, -20], [0, 0, 4, 30], [0, 0, 0, 1]])
SCAN = Scan(np.arange(6 * 5 * 4, dtype=np.float32).reshape(6, 5, 4), AFFINE)


@pytest.fixture
def convert(synthct, tmp_path_factory):
    def run(path, *options):
        output = tmp_path_factory.mktemp("converted") / "scan.nii"
        done = synthct("convert", path, "-o", output, *options)
        return read_scan(output) if done.status == 0 else done

    return run


def with_header(path, lines, values=SCAN.values):
    path.write_bytes("\n".join([*lines, ""]).encode() + values.astype("<f4").tobytes("F"))
    return path


def nrrd(path, space, signs, unit="mm", mm=1):
    has_time = space.lower().endswith(("time", "t"))
    vectors = [(*(column * signs / mm), *[0] * has_time) for column in AFFINE[:3].T]
    *directions, origin = (f"({','.join(map(str, vector))})" for vector in vectors)
    lines = [
        *("NRRD0004", "type: float", f"dimension: {3 + has_time}", f"space: {space}", "sizes: 6 5 4" + " 1" * has_time),
        "space directions: " + " ".join(directions + ["(0,0,0,1)"] * has_time),
        "space units:" + f' "{unit}"' * 3 + ' "s"' * has_time,
        *("endian: little", "encoding: raw", f"space origin: {origin}", ""),
    ]
    return with_header(path, lines)


def metaimage(path, *more, mm=1, values=SCAN.values, has_matrix=True):
    lps = (LPS_TO_RAS @ AFFINE)[:3]
    fields = {"ElementSpacing": SCAN.spacing_mm / mm, "Offset": lps[:, 3] / mm}
    fields |= {"TransformMatrix": (lps[:, :3] / SCAN.spacing_mm).T.ravel()} if has_matrix else {}
    lines = [
        "ObjectType = Image",
        "NDims = 3",
        "DimSize = 6 5 4",
        *(f"{name} = {' '.join(map(str, numbers))}" for name, numbers in fields.items()),
    ]
    return with_header(
        path, [*lines, *more, "BinaryData = True", "ElementType = MET_FLOAT", "ElementDataFile = LOCAL"], values
    )


@pytest.mark.parametrize(
    ("space", "signs"),
    [
        ("right-anterior-superior", (1, 1, 1)),
        ("right-anterior-superior-time", (1, 1, 1)),
        ("RAST", (1, 1, 1)),
        ("left-anterior-superior-time", (-1, 1, 1)),
        ("left-posterior-superior-time", (-1, -1, 1)),
    ],
)
def test_an_nrrds_space(convert, tmp_path, space, signs):
    assert_same(convert(nrrd(tmp_path / "a.nrrd", space, signs)), SCAN)


def test_units_of_length_and_of_intensity(convert, tmp_path):
    scaled = ("ElementToIntensityFunctionSlope = 0.5", "ElementToIntensityFunctionOffset = -1000")

    assert_same(convert(nrrd(tmp_path / "a.nrrd", "RAS", (1, 1, 1), "cm", 10)), SCAN)
    assert_same(convert(metaimage(tmp_path / "a.mha", "DistanceUnits = cm", mm=10)), SCAN)
    assert_same(convert(metaimage(tmp_path / "b.mha", *scaled, values=2 * SCAN.values + 2000)), SCAN)
    convert(nrrd(tmp_path / "b.nrrd", "RAS", (1, 1, 1), "furlong")).refused("unknown unit")


def test_a_metaimage_with_letters_alone_is_not_taken_as_upright(convert, tmp_path):
    convert(metaimage(tmp_path / "a.mha", "AnatomicalOrientation = LPI", has_matrix=False)).refused(
        "no TransformMatrix"
    )
    assert_same(convert(metaimage(tmp_path / "b.mha", "AnatomicalOrientation = LPI")), SCAN)


def test_a_niftis_unknown_unit_of_time_plays_no_part(convert, tmp_path):
    image = nib.Nifti1Image(SCAN.values, AFFINE)
    image.header["xyzt_units"] = 2 + 56
    nib.save(image, tmp_path / "a.nii")

    assert_same(convert(tmp_path / "a.nii"), SCAN)


@pytest.mark.parametrize(("name", "signs"), [("lost.nii", (1, 1, 1, 1)), ("lost.mha", (-1, -1, 1, 1))])
def test_a_bare_arrays_geometry_is_refused(synthct, phantom, tmp_path, name, signs):
    write_scan(tmp_path / name, Scan(phantom.cbct.values, np.diag(signs).astype(float)))

    synthct("predict", "cbct", tmp_path / name, "-o", tmp_path / "sct").refused("geometry was lost")
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["sct", "sct.nii.gz", "sct.mha", "sct.nrrd"])
def test_our_own_result_is_no_cbct(synthct, case, identity_model, tmp_path, name):
    synthct("predict", "cbct", case / "cbct.nii.gz", "-o", tmp_path / name, "--model", identity_model).ok()
    synthct("convert", tmp_path / name, "-o", tmp_path / "converted.nii").ok()

    for source in (name, "converted.nii"):
        synthct("predict", "cbct", tmp_path / source, "-o", tmp_path / "again.nii").refused("is a synthetic CT")


@pytest.mark.parametrize("modality", ["cbct", "mr"])
def test_voxels_of_13_mm_are_refused_before_a_network_runs(synthct, phantom, head, tmp_path, modality):
    scan = phantom.cbct if modality == "cbct" else Scan(head.mr.values.repeat(2, 0).repeat(2, 1), head.mr.affine)
    write_scan(tmp_path / "scan.nii", Scan(scan.values, scan.affine * (*(13 / scan.spacing_mm), 1)))

    synthct("predict", modality, tmp_path / "scan.nii", "-o", tmp_path / "sct.nii").refused("too large", "voxel size")


@pytest.mark.parametrize("unit", ["HU", "US", "Houndsfield Unit", "Hounsfield units", ""])
def test_a_ct_in_hu_however_that_is_spelt(convert, tmp_path, unit):
    assert_same(convert(export(SCAN, tmp_path, RescaleType=unit)), SCAN)


def test_a_ct_of_another_quantity_is_refused(convert, tmp_path):
    whole = enhanced(slices_of(SCAN))
    for groups in whole.PerFrameFunctionalGroupsSequence:
        groups.PixelValueTransformationSequence[0].RescaleType = "Z_EFF"

    convert(export(SCAN, tmp_path / "a", RescaleType="ED")).refused("not in HU", "'ED'")
    convert(save([whole], tmp_path / "b")).refused("not in HU", "'Z_EFF'")
    convert(export(SCAN, tmp_path / "c", ImageType=["DERIVED", "PRIMARY", "AXIAL", "ELECTRON_DENSITY"])).refused(
        "not in HU"
    )


@pytest.mark.parametrize("change", ["emptied", "removed", "one for each slice"])
def test_series_uids_that_an_anonymiser_broke(convert, tmp_path, change):
    other = Scan(SCAN.values + 7, AFFINE)
    slices, others = slices_of(SCAN), slices_of(other, SeriesNumber=4)
    for one in slices + others:
        one.SeriesInstanceUID = uid.generate_uid() if change == "one for each slice" else ""
        if change == "removed":
            del one.SeriesInstanceUID

    assert_same(convert(save(slices, tmp_path)), SCAN)
    convert(save(slices + others, tmp_path)).refused("2 image series")
    assert_same(convert(tmp_path, "--series", 4), other)
    for one in others:
        one.SeriesNumber = 3
    convert(save(slices + others, tmp_path)).refused("share no SeriesInstanceUID")


@pytest.mark.parametrize(
    "volumes",
    [
        {word: {"ImageType": ["DERIVED", "PRIMARY", word, word]} for word in ("W", "F", "IP", "OP")},
        {"TE2.3": {"EchoTime": "2.300"}, "TE4.6": {"EchoTime": "4.6"}},
        {
            f"{kind}-TE{time}": {"ImageType": ["ORIGINAL", "PRIMARY", kind], "EchoTime": time}
            for kind in "MP"
            for time in (5, 7)
        },
        {"time1": {"TemporalPositionIdentifier": 1}, "time2": {"TemporalPositionIdentifier": 2}},
    ],
    ids=["Dixon", "echoes", "field map", "phases"],
)
def test_the_volumes_of_one_series_are_named_and_can_be_chosen(convert, tmp_path, volumes):
    scans = {name: Scan(SCAN.values + number, AFFINE) for number, name in enumerate(volumes)}
    save(
        [one for name, own in volumes.items() for one in slices_of(scans[name], "MR", SeriesInstanceUID="1.4", **own)],
        tmp_path,
    )

    convert(tmp_path).refused(f"{len(volumes)} volumes", *(f"3/{name} (MR, 4 images)" for name in volumes))
    for name, scan in scans.items():
        assert_same(convert(tmp_path, "--series", f"3/{name}"), scan)


def test_the_echoes_of_one_enhanced_file(convert, tmp_path):
    second = Scan(SCAN.values + 9, AFFINE)
    whole = enhanced(slices_of(SCAN, "MR") + slices_of(second, "MR"))
    for number, groups in enumerate(whole.PerFrameFunctionalGroupsSequence):
        groups.MREchoSequence = [item(EffectiveEchoTime=2.5 + number // 4)]

    assert_same(convert(save([whole], tmp_path), "--series", "te3.5"), second)
