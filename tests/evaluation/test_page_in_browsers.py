"""The page's controls, tried with real clicks and keys in Chromium and Firefox.

Each signal is a tone whose pitch tells which signal it is, and rises with time. The tests listen to what the page sends
to the loudspeakers, and so learn what sounds and where without asking the player.
"""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import torch_kudio as tk
from torch_kudio.evaluation.report.page import rendering

from ..support.corpora import RATE, write

webdriver = pytest.importorskip("selenium.webdriver")
pytest.importorskip("soundfile")
pytestmark = pytest.mark.slow

NAME = "<img src=x onerror=alert(1)>{{7}}&amp;"
LOWEST_HERTZ, HERTZ_PER_SIGNAL, HERTZ_PER_SECOND = 500, 1200, 100
PATIENCE_SECONDS = 15

# Sends all that reaches the loudspeakers to an analyser too. `heard()` gives the strongest pitch and the audio clock.
TAP = """
    const connect = AudioNode.prototype.connect;
    let analyser = null;
    AudioNode.prototype.connect = function (target) {
        if (target instanceof AudioDestinationNode) {
            analyser ??= new AnalyserNode(this.context, { fftSize: 4096, smoothingTimeConstant: 0 });
            connect.call(this, analyser);
        }
        return connect.call(this, target);
    };
    window.heard = () => {
        if (analyser === null) return null;
        const levels = new Float32Array(analyser.frequencyBinCount);
        analyser.getFloatFrequencyData(levels);
        const loudest = Math.max(...levels), bin = levels.indexOf(loudest);
        const rival = Math.max(...levels.filter((_, other) => Math.abs(other - bin) > 10));
        const hertz = bin * analyser.context.sampleRate / analyser.fftSize;
        return loudest < -70 ? null : { hertz, isAlone: rival < loudest - 30, clock: analyser.context.currentTime };
    };
"""


@contextmanager
def chromium():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs Chromium and its driver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("headless=new", "disable-dev-shm-usage", "disable-background-networking", "disable-component-update"):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it.
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@contextmanager
def silent_loudspeaker():
    """The environment for a sound server of our own. Firefox's audio clock stands still without one."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"HOME": folder, "XDG_RUNTIME_DIR": folder, "PULSE_SERVER": f"unix:{folder}/socket"}
        modules = ["module-null-sink", f"module-native-protocol-unix socket={folder}/socket auth-anonymous=1"]
        command = ["pulseaudio", "-n", "--exit-idle-time=-1", *(f"--load={module}" for module in modules)]
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as server:
            try:
                yield environment
            finally:
                server.terminate()


@contextmanager
def firefox():
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not (program and shutil.which("geckodriver") and shutil.which("pulseaudio")):
        pytest.skip("needs Firefox, geckodriver and PulseAudio")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("--headless")
    with silent_loudspeaker() as environment:
        service = webdriver.FirefoxService(shutil.which("geckodriver"), env=environment)
        with webdriver.Firefox(options, service) as driver:
            yield driver


@pytest.fixture(scope="module", params=[chromium, firefox])
def driver(request):
    with request.param() as driver:
        yield driver


@pytest.fixture
def user(driver, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    driver.set_window_size(1200, 900)
    yield User(driver)
    assert driver.execute_script("return performance.getEntriesByType('resource').length") == 0
    if driver.name == "chrome":
        assert not driver.get_log("browser")
    driver.get("about:blank")


class User:
    def __init__(self, driver):
        self.driver = driver

    def open(self, report, **options):
        report.to_html("r.html", **options)
        self.driver.get(Path("r.html").resolve().as_uri())
        self.driver.execute_script(TAP)

    def find(self, selector):
        return self.driver.find_elements("css selector", selector)

    def texts(self, selector):
        return [element.text for element in self.find(selector)]

    def click(self, selector, index=0):
        self.find(selector)[index].click()

    def press(self, keys):
        webdriver.ActionChains(self.driver).send_keys(keys).perform()

    def drag(self, first, last, card=1):
        """Over the large picture, between two shares of its width. It is a click if they are equal."""
        [stage] = self.find(f"#card-{card} .stage")
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", stage)
        offsets = [round((share - 0.5) * stage.size["width"]) for share in (first, last)]
        actions = webdriver.ActionChains(self.driver, duration=0)
        actions.move_to_element_with_offset(stage, offsets[0], 0).click_and_hold()
        actions.move_to_element_with_offset(stage, offsets[1], 0).release().perform()

    def search(self, text):
        [field] = self.find("#filter")
        field.clear()
        field.send_keys(text)
        return self.texts("#rows tbody th")

    def hears(self, signal, within=(0, 99)):
        """Wait until only that signal sounds, at a place within two times. Gives the place and the audio clock."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        heard = None
        while time.monotonic() < deadline:
            heard = self.driver.execute_script("return heard()")
            if heard and heard["isAlone"]:
                index, above = divmod(heard["hertz"] - LOWEST_HERTZ + 50, HERTZ_PER_SIGNAL)
                place = (above - 50) / HERTZ_PER_SECOND
                if index == signal and within[0] <= place <= within[1]:
                    return place, heard["clock"]
        raise AssertionError(f"Signal {signal} was not heard within {within}. The last sound: {heard}")

    def hears_nothing(self):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.driver.execute_script("return heard()"):
            assert time.monotonic() < deadline

    def shown_place(self, card=1):
        return float(self.texts(f"#card-{card} .time")[0].removesuffix(" s"))


def tones(seconds=10, files=1):
    """Results with a card for each file. The signals 0 to 2 are on the first card, and 3 to 5 on the second."""
    t = np.arange(round(seconds * RATE)) / RATE
    rows = []
    for file in range(files):
        for signal, name in enumerate(["reference", "a", "b"], 3 * file):
            cycles = (LOWEST_HERTZ + HERTZ_PER_SIGNAL * signal) * t + HERTZ_PER_SECOND * t**2 / 2
            write(Path(name, f"u{file}.wav"), np.float32(0.3 * np.sin(2 * np.pi * cycles)))
        for name in "ab":
            paths = {"estimate_path": f"{name}/u{file}.wav", "reference_path": f"reference/u{file}.wav"}
            rows.append({"system": name, "id": f"u{file}", "snr": float(file), **paths})
    return tk.Report(rows, metrics=["snr"])


def goes_on(before, after):
    """Whether the place has moved with the audio clock. Pitches are measured to about 0.1 s."""
    return after[0] - before[0] == pytest.approx(after[1] - before[1], abs=0.3)


@pytest.mark.parametrize("lossy", [False, True])
def test_switching_by_click_and_by_number_keeps_the_place(user, lossy, monkeypatch):
    if lossy:
        monkeypatch.setattr(rendering, "_PAGE_BYTES", 480_000)
        monkeypatch.setattr(rendering, "_LEAST_AUDIO_BYTES", 0)
    user.open(tones())
    assert ("MP3" in user.texts(".caption")[0]) == lossy and user.texts(".signal kbd") == ["1", "2", "3"]
    user.drag(0.2, 0.2)
    first = user.hears(0, (1, 9))
    user.press("2")
    assert goes_on(first, user.hears(1))
    user.click(".signal", 2)
    assert goes_on(first, user.hears(2)) and user.texts(".chosen") == ["b"]


@pytest.mark.parametrize("clicked", [".play", ".loop", ".signal", ".stage", "h3", "#rows th button", "#audible"])
def test_the_keys_act_on_what_sounds_whatever_was_clicked(user, clicked):
    user.open(tones())
    user.drag(0.1, 0.9)
    user.hears(0)
    user.click(clicked)
    user.press("3")
    user.hears(2)
    user.press(" ")
    user.hears_nothing()
    assert user.texts(".play") == ["Play"]
    user.press("2")
    user.hears(1)


def test_a_pause_keeps_the_place_and_the_arrows_move_it(user):
    user.open(tones())
    user.drag(0.36, 0.36)
    user.hears(0, (3.4, 8))
    user.press(" ")
    user.hears_nothing()
    paused_at = user.shown_place()
    user.press(webdriver.Keys.LEFT * 3 + webdriver.Keys.RIGHT)
    assert user.shown_place() == pytest.approx(paused_at - 1, abs=0.011)
    user.press("3")
    assert user.hears(2)[0] > paused_at - 1.2


@pytest.mark.parametrize("seconds", [0.25, 2])
def test_switching_at_the_end_and_in_a_short_clip_plays_on(user, seconds):
    user.open(tones(seconds))
    for turn in range(8):
        user.drag(0.97, 0.97)
        user.press(str(1 + turn % 3))
    user.hears_nothing()
    user.press("l3")
    user.hears(2)
    user.press("2")
    user.hears(1)
    user.press("l")
    user.hears_nothing()
    assert (user.texts(".play"), user.shown_place(), user.texts(".error")) == (["Play"], 0, [""])


def test_a_stretch_is_looped_across_switches(user):
    user.open(tones())
    user.drag(0.56, 0.5)
    _, start = user.hears(0, (4.8, 5.8))
    assert user.texts(".stretch")[0].startswith("looping 5.0")
    for signal in (1, 2, 0):
        user.press(str(signal + 1))
        time.sleep(0.5)
        place, clock = user.hears(signal)
        assert 4.8 < place < 5.8 and 4.99 < user.shown_place() < 5.61
    assert clock - start > 1
    user.click(".loop")
    user.hears(0, (6, 10))


def test_a_loop_can_be_set_by_keys(user):
    user.open(tones())
    user.drag(0.5, 0.5)
    user.press(" " + webdriver.Keys.LEFT * 20 + webdriver.Keys.RIGHT * 4 + "i" + webdriver.Keys.RIGHT * 2 + "o2")
    assert user.texts(".stretch") == ["looping 2.00 to 3.00 s"]
    user.hears(1, (1.8, 3.2))


def test_a_row_leads_to_its_signal_and_one_card_sounds_at_a_time(user):
    user.open(tones(files=2))
    user.drag(0.1, 0.9)
    user.hears(0)
    assert user.search("b/u1") == ["u1 b"]
    assert user.texts(".chosen")[0] == "reference"  # The 1 was typed, and has chosen nothing.
    user.click("#rows tbody a")
    user.hears(5)
    assert user.texts(".play") == ["Play", "Pause"]
    user.press("1")
    user.hears(3)


def test_while_nothing_sounds_the_keys_go_to_the_card_in_view_or_in_focus(user):
    user.open(tones(files=2), worst=2)
    user.driver.set_window_size(1200, 700)
    user.driver.execute_script("document.getElementById('card-2').scrollIntoView(); scrollBy(0, -60)")
    user.press("2")
    user.hears(4)
    user.press(" ")
    user.hears_nothing()

    user.click("#filter")
    user.press(webdriver.Keys.TAB + " ")
    assert user.find("#audible")[0].is_selected() and user.texts(".play") == ["Play", "Play"]
    user.find("#card-1 .play")[0].send_keys(" ")
    user.hears(0)
    user.press(webdriver.Keys.RIGHT * 21)
    user.hears_nothing()
    assert user.shown_place() == 10


def stems_report(tracks):
    rows = []
    for index, track in enumerate(tracks):
        for stem in ("vocals", "other"):
            row = {"system": "</script>", "id": track, "source": stem, "stem_group": "vocals+other"}
            row |= {"csdr": float(index), "estimate_path": f"/data/out/{track}/{stem}_est.flac"}
            rows.append(row | {"reference_path": f"/data/musdb/{track}/{stem}.wav", "level": str(5 - 2.5 * index)})
    return tk.Report(rows, metrics=["csdr"], groups=["level"])


def test_the_table_finds_a_file_as_it_is_typed_and_sorts_by_value(user):
    user.open(stems_report([NAME, "The Fourth", "Café", *(f"utt_{number}" for number in range(1200, 1300))]))
    assert user.texts("h3")[0] == f"{NAME}/other" and user.texts("#rows tbody th")[0] == f"{NAME}/vocals </script>"
    for typed in ("Fourth/other", "fourth OTHER", '"/data/musdb/The Fourth/other.wav"', "The Fourth\\other.wav"):
        assert user.search(typed) == ["The Fourth/other </script>"]
    assert user.search("utt_1234 vocals_est.flac") == ["utt_1234/vocals </script>"]
    assert len(user.search("Café")) == 2 and user.search("absent.wav") == []

    user.search(" ")
    [heading] = user.driver.find_elements("xpath", "//button[text()='level']")
    heading.click()
    assert user.texts("#rows td:nth-child(4)")[:6:2] == ["-250.0", "-247.5", "-245.0"]
    heading.click()
    assert user.texts("#rows td:nth-child(4)")[:8:2] == ["5.0", "2.5", "0.0", "-2.5"]
    user.click("#next")
    assert user.texts("#count") == ["Rows 51 to 100 of 206"]


def test_names_stay_in_view_in_a_narrow_window(user):
    rows = [{"system": "a" * 60, "id": "b" * 80, **{f"metric_{n}": float(n) for n in range(12)}}]
    user.open(tk.Report(rows, metrics=list(rows[0])[2:]))
    user.driver.set_window_size(380, 800)
    assert user.driver.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    edges = """
        const region = arguments[0];
        region.scrollLeft = region.scrollWidth;
        const cells = region.querySelector("tbody tr").cells;
        const [name, last] = [cells[0], cells[cells.length - 1]].map((cell) => cell.getBoundingClientRect());
        return [region.scrollLeft, name.left, name.right, last.left, innerWidth - last.right];
    """
    for region in user.find(".scroll"):
        scrolled, name_left, name_right, last_left, spare = user.driver.execute_script(edges, region)
        assert scrolled > 100 and name_left >= 0 and name_right < 250 and spare >= 0 and name_right <= last_left + 1
