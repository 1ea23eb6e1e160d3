"""The HTML report, as text and in a browser."""

import base64
import io
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import torch_kudio as tk

from ..support.corpora import RATE, command, corpus_fixture, noisy, sentence, write  # noqa: F401
from ..support.music import write_songs

soundfile = pytest.importorskip("soundfile")
pytestmark = pytest.mark.usefixtures("corpus")
FROZEN = Path(__file__).parents[1] / "frozen_reports"
NAME = "<img src=x onerror=alert(1)>{{7}}&amp;"


def sounds(path="r.html"):
    found = re.findall(r'src="data:audio/\w+;base64,([^"]+)"', Path(path).read_text(encoding="utf-8"))
    return [soundfile.read(io.BytesIO(base64.b64decode(entry)))[0] for entry in found]


def test_a_long_file_is_cut_where_it_is_worst_and_without_its_delay(capsys):
    r = np.concatenate([sentence(index) for index in range(30)])
    e = r.copy()
    e[25 * RATE : 27 * RATE] = noisy(e[25 * RATE : 27 * RATE], 0)
    write(Path("r.wav"), r), write(Path("e.wav"), np.pad(e, (333, 0)))
    assert command(capsys, "score r.wav e.wav --metrics snr --align --html r.html")[0] == 0
    reference, estimate = sounds()
    assert len(reference) == 10 * RATE
    assert np.square(estimate - reference).sum() == pytest.approx(np.square(e - r).sum(), rel=1e-2)


def test_moved_audio_and_old_results_keep_the_rest(capsys):
    command(capsys, "score clean good --baseline noisy --metrics snr --json r.json")
    os.rename("good", "elsewhere")
    assert command(capsys, "show r.json --html r.html --worst 2")[0] == 0
    assert len(sounds()) == 4 and Path("r.html").read_text(encoding="utf-8").count("any more") == 2
    for path in FROZEN.iterdir():
        assert command(capsys, "show --html r.html", str(path))[0] == 0
        assert not sounds() and "<svg" in Path("r.html").read_text(encoding="utf-8")


def test_stems_of_many_systems_stay_small(corpus):
    write_songs(corpus)
    tk.evaluate("musdb", dict.fromkeys("abcdefghijkl", "mine"), stems=True, metrics="csdr").to_html("r.html", worst=2)
    assert len(sounds()) == 26 and os.path.getsize("r.html") < 2 * 2e6


@pytest.fixture
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs Chromium and its driver")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (
        "--headless=new",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--autoplay-policy=no-user-gesture-required",
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.mark.slow
def test_in_a_browser(browser, capsys):
    for folder in ("clean", "good", "noisy"):
        os.rename(f"{folder}/u0.wav", f"{folder}/{NAME}.wav")
    tk.evaluate("clean", {"</script>": "good"}, baseline="noisy", metrics="snr").to_html("r.html")
    browser.get(Path("r.html").resolve().as_uri())

    def column(index):
        return [cell.text for cell in browser.find_elements("css selector", f"#rows td:nth-child({index})")]

    assert browser.find_element("tag name", "h3").text == NAME and NAME in column(2) and "</script>" in column(1)
    heading = browser.find_element("xpath", "//button[text()='SNR (dB)']")
    heading.send_keys("\n"), heading.send_keys("\n")
    assert column(3)[:2] == ["16.00", "14.00"]
    browser.find_element("id", "filter").send_keys("NOISY u2")
    assert column(3) == ["2.00"]

    switch = """
        const [a, b] = document.querySelectorAll("audio"), done = arguments[0];
        a.currentTime = 0.6;
        a.playbackRate = b.playbackRate = 0.1;
        a.play().then(() => b.play()).then(() => done([a.paused, b.paused, b.currentTime]));
    """
    paused, playing, position = browser.execute_async_script(switch)
    assert (paused, playing) == (True, False) and 0.6 <= position < 1
    browser.set_window_size(380, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert not browser.get_log("browser")
