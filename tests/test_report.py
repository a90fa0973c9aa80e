"""The reports' pages, in Chromium."""

import base64
import io
import os
import re
import shutil

import numpy as np
import pytest
from matplotlib.image import imread
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select

from dicom_support import export, program, run
from rt_support import write_structures
from support import ball, changed, positions_lps_mm
from synthct.geometry import Scan
from synthct.io.scans import write_scan
from synthct.simulation.phantom import draw_phantom

MARKUP = "</script><img src=x onerror=alert(1)>{{7*7}}"
QUIET = (
    "headless",
    "disable-gpu",
    "no-first-run",
    "disable-background-networking",
    "disable-component-update",
    "disable-sync",
)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*QUIET, "disable-dev-shm-usage", "host-resolver-rules=MAP * ~NOTFOUND", *["no-sandbox"] * is_root):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver


def show(browser, page):
    browser.get(page.as_uri())
    assert browser.find_elements("css selector", ".planes canvas")  # drawn by the time that it has loaded
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert not browser.find_elements("css selector", "img:not(.radiographs img)")


def grey(browser, layer, plane):
    script = "const c = document.querySelectorAll('.planes canvas')[arguments[0]];"
    script += (
        "return Array.from(c.getContext('2d').getImageData(0, 0, c.width, c.height).data.filter((_, n) => n % 4 == 2));"
    )
    return np.reshape(browser.execute_script(script, 3 * layer + plane), (340, 480))


def printed(browser, folder):
    (folder / "report.pdf").write_bytes(base64.b64decode(browser.print_page()))
    return run("pdftotext", folder / "report.pdf", "-").stdout


def test_the_daily_report_shows_the_patient_the_right_way_round_and_prints(synthct, browser, phantom, tmp_path):
    marked = phantom.ct.values.copy()
    marked[58:64, 18:24, 4:] = 1500  # to the left, in front and towards the head
    scans = {"sct": Scan(marked, phantom.ct.affine), "cbct": phantom.cbct}
    sct, cbct = (
        export(scan, tmp_path / name, PatientName=MARKUP, StudyDescription=MARKUP) for name, scan in scans.items()
    )
    synthct("check", sct, "--source", cbct, "-o", tmp_path / "qa")

    show(browser, tmp_path / "qa/report.html")

    assert browser.find_element("tag name", "body").text.startswith("Check of a synthetic CT: ")
    assert browser.find_element("id", "patient").text.count(MARKUP) == 2
    browser.find_element("css selector", ".marks").click()
    wide = grey(browser, 1, 0)
    Select(browser.find_element("tag name", "select")).select_by_index(4)
    rows, columns = np.nonzero(grey(browser, 1, 0) > 200)
    assert columns.min() > 240
    assert rows.max() < 170
    assert (wide > 200).sum() > len(rows)
    browser.find_element("css selector", "input[data-axis='2']").send_keys(Keys.HOME)
    assert grey(browser, 1, 0).max() < 200
    text = printed(browser, tmp_path)
    assert text.startswith("Check of a synthetic CT")
    assert "Signature" in text


@pytest.mark.checked
def test_the_report_leads_with_the_scans_own_voxels_and_jumps_to_each_finding(synthct, browser, tmp_path):
    abdomen = draw_phantom((264, 216, 20), (1.0, 1.0, 3.0))
    faulty = changed(
        changed(abdomen.ct, ball(abdomen.ct, (-45, -12, 12), 14), 700), ball(abdomen.ct, (54, 32, -15), 13), -1000
    )
    write_scan(tmp_path / "sct.nii", faulty.oriented("SAR"))
    write_scan(tmp_path / "cbct.nii", abdomen.cbct)
    synthct("check", tmp_path / "sct.nii", "--source", tmp_path / "cbct.nii", "-o", tmp_path / "qa").ok()

    show(browser, tmp_path / "qa/report.html")

    view = browser.execute_script("return JSON.parse(document.querySelector('.viewer script').textContent).spacing")
    assert view == [1, 1, 3]
    assert (
        browser.find_element("css selector", ".large").location["y"]
        < browser.find_element("tag name", "table").location["y"]
    )
    for button, centre, hu in zip(
        browser.find_elements("css selector", ".places button"),
        [(-45, -12, 12), (54, 32, -15)],
        (700, -1000),
        strict=True,
    ):
        button.click()
        place = re.findall(r"-?\d+", browser.find_element("css selector", ".position").text)
        assert np.abs(np.array(place, float) - centre).max() < 4
        assert int(browser.find_elements("css selector", ".layer small")[1].text.split()[1]) == pytest.approx(
            hu, abs=15
        )
    browser.find_element("css selector", ".blend").send_keys(Keys.END)
    assert np.array_equal(grey(browser, 0, 0), grey(browser, 1, 0))
    assert "Not checked: planning CT" in browser.find_element("css selector", ".verdict").text


def test_the_commissioning_report_has_water_dvhs_and_gamma_maps(synthct, browser, phantom, case, tmp_path):
    folder = shutil.copytree(case, tmp_path / "a&b 'case'")
    write_structures(folder / "rs.dcm", {"PTV": (0, 0, 12), MARKUP: (40, 0, 10)})
    write_scan(tmp_path / "vendor/sct.nii", phantom.ct)
    synthct("commission", "--sct", tmp_path / "vendor", "--data", folder, "-o", tmp_path / "report", "--grid-mm=5").ok()

    show(browser, tmp_path / "report/report.html")

    assert browser.find_element("id", "verdict").text == "PASS"
    assert len(browser.find_elements("tag name", "polyline")) == 2 * 2 * 3
    text = browser.find_element("tag name", "body").text
    for expected in (MARKUP, "a&b 'case' (simulated)", "All water", "Protons: the synthetic CT's gamma", "own default"):
        assert expected in text
    assert "Signature" in printed(browser, tmp_path)


@pytest.mark.checked
def test_an_mrs_report_shows_radiographs_the_right_way_round(synthct, browser, head, tmp_path):
    """A dense ball lies to the patient's left, in front and above. The files' voxels run another way."""
    middle = np.array([one.mean() for one in positions_lps_mm(head.ct)])
    ct = changed(head.ct, ball(head.ct, np.add(middle, (30, -35, 30)), 14), 3000)
    for name, scan in {"mr": head.mr, "sct": ct}.items():
        write_scan(tmp_path / f"{name}.nii", scan.oriented("IRA"))

    synthct("check", tmp_path / "sct.nii", "--source", tmp_path / "mr.nii", "-o", tmp_path / "qa")

    show(browser, tmp_path / "qa/report.html")
    front, side = browser.find_elements("css selector", ".radiographs img")
    places = []
    for picture in (front, side):
        assert picture.get_property("naturalWidth") > 100
        values = imread(io.BytesIO(base64.b64decode(picture.get_attribute("src").split(",")[1])))[..., 0]
        places.append(np.argwhere(values == values.max()).mean(axis=0) / values.shape - 0.5)
    assert np.sign(places).tolist() == [[-1, 1], [-1, -1]]
