import pytest

from synthct.cohort import find_cases
from synthct.errors import Refusal
from synthct.training.patients import find_sources


def lay_out(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(path)
    return root


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["P1/cbct.nii.gz", "P2/CBCT.NII.GZ", "P2/._cbct.nii.gz", "notes/a.txt", ".trash/P3/cbct.nii"], ["P1", "P2"]),
        (
            ["Task2/brain/2BA001/cbct.nii.gz", "Task2/pelvis/2PA001/cbct.nii.gz", "Task2/brain/overview/cbct.nii.gz"],
            ["2BA001", "2PA001"],
        ),
        (["Task1/HN/1HNA001/mr.mha", "Task2/HN/2HNA001/cbct.mha", "Task2/HN/overviews/cbct.mha"], ["2HNA001"]),
        (["a/fx1/cbct.nrrd", "b/fx1/cbct.nrrd"], ["a/fx1", "b/fx1"]),
    ],
)
def test_layouts(files, names, tmp_path):
    assert [case.name for case in find_cases(lay_out(tmp_path, *files), "cbct")] == names


def test_one_case_is_named_after_its_folder_even_as_a_dot(tmp_path, monkeypatch):
    monkeypatch.chdir(lay_out(tmp_path / "P9", "cbct.mha", "ct.mha", "stable.mha"))

    (case,) = find_cases(type(tmp_path)("."), "cbct")

    assert (case.name, set(case.files)) == ("P9", {"cbct", "ct"})


def test_links_are_followed_but_not_in_circles(tmp_path):
    lay_out(tmp_path, "store/P1/cbct.nii", "cohort/P2/cbct.nii")
    (tmp_path / "cohort/P1").symlink_to(tmp_path / "store/P1")
    (tmp_path / "cohort/P2/again").symlink_to(tmp_path / "cohort")

    assert [case.name for case in find_cases(tmp_path / "cohort", "cbct")] == ["P1", "P2"]


@pytest.mark.parametrize(("files", "cause"), [(["a/scan.nii"], "no cases"), (["a/cbct.nii", "a/cbct.mha"], "both")])
def test_no_case_and_two_candidates_are_refused(files, cause, tmp_path):
    with pytest.raises(Refusal, match=cause):
        find_cases(lay_out(tmp_path, *files), "cbct")


@pytest.mark.parametrize(
    ("folders", "patients"),
    [
        (["fraction02", "fraction07"], 1),
        (["P1/fx1", "P1/fx2", "P2/fx1"], 2),
        (["P1_fx1", "P1_fx2", "P1", "P10-Day3"], 2),
        (["P1/cbct1", "P1/cbct2"], 1),
        (["cbct1", "cbct2"], 2),
        (["2BA001", "2BA002", "friday1", "friday2"], 4),
    ],
)
def test_visits_belong_to_one_patient(folders, patients, tmp_path):
    lay_out(tmp_path, *(f"{folder}/{role}.nii" for folder in folders for role in ("cbct", "ct")))

    assert len({source.patient for source in find_sources(tmp_path, "cbct")}) == patients


def test_cases_with_the_same_planning_ct_are_one_patient(tmp_path):
    lay_out(tmp_path, *(f"{folder}/{role}.nii" for folder in "abc" for role in ("cbct", "ct")))
    (tmp_path / "c/ct.nii").write_bytes((tmp_path / "a/ct.nii").read_bytes())

    assert [source.patient for source in find_sources(tmp_path, "cbct")] == ["a", "b", "a"]
