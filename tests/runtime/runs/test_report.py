"""The page, in a real browser that has no network."""

import shutil

import numpy as np
import pytest

import footage
import kit

HOSTILE = "</script><img src=x onerror=\"document.title='owned'\">"


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("chromium is not installed")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic", "--disable-component-update"])


@pytest.fixture
def visit(browser):
    context, problems = browser.new_context(offline=True, viewport={"width": 1200, "height": 1000}), []

    def visit(path):
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
        page.goto(path.as_uri())
        kit.wait_until(lambda: page.evaluate("document.getElementById('film').readyState") >= 2)
        return page

    yield visit
    context.close()
    assert problems == []


def test_scrubbing_moves_the_video_and_shows_that_steps_numbers(visit, tmp_path):
    video = footage.write_video(tmp_path / "v.mkv", seconds=4)
    kit.casl("replay", "mining", video, "--report", tmp_path / "r.html", "--trace", tmp_path / "t.csv")
    page, rows = visit(tmp_path / "r.html"), kit.rows(tmp_path / "t.csv")
    titles = " ".join(page.locator(".lane b").all_inner_texts())
    assert all(
        word in titles for word in ("Sound", "Attention", "Option", "Action", "Forget", "Input", "Faults", "Latency")
    )
    plot = page.locator(".plot").nth(1)
    for step, level in ((27, kit.BRIGHT), (12, kit.DARK), (5, kit.BRIGHT), (4, kit.DARK)):
        plot.click(position={"x": plot.bounding_box()["width"] * (step + 0.5) / len(rows), "y": 5})
        kit.wait_until(lambda: not page.evaluate("film.seeking"))
        assert page.inner_text("#where").startswith(f"Step {step} at {float(rows[step]['time_s']):.2f} s")
        assert page.inner_text("#action") == rows[step]["action"]
        assert f"camera {float(rows[step]['attention.camera']):.0%}" in page.locator(".lane").nth(2).inner_text()
        shown = """() => { const c = new OffscreenCanvas(8, 8).getContext('2d'); c.drawImage(film, 0, 0, 8, 8);
                           return c.getImageData(2, 4, 1, 1).data[1]; }"""
        kit.wait_until(lambda level=level, shown=shown: abs(page.evaluate(shown) - level) < 20, 3)
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#where").startswith("Step 5 ")
    page.click("#play")
    kit.wait_until(lambda: int(page.inner_text("#where").split()[1]) > 8)
    assert page.evaluate("film.webkitAudioDecodedByteCount") > 0
    loudest = np.array(page.evaluate("Array.from(spectrogram.subarray(80 * 48, 81 * 48))")).argmax()
    assert 5 <= loudest <= 14  # the footage's 440 Hz


def test_names_stay_text_and_faults_can_be_found(visit, toy, tmp_path):
    def entries(messages):
        for time_ns, topic, message in footage.entries(messages, seconds=3):
            if topic == "/camera" or time_ns < kit.T0 + kit.SECOND:
                yield time_ns, HOSTILE if topic == "/camera" else topic, message

    policy = kit.amended(toy, tmp_path / "p.onnx", actions={"names": [HOSTILE, "<!--<script>"]})
    kit.casl("replay", policy, footage.write_bag(tmp_path / "bag", "mcap", entries), "--report", tmp_path / "r.html")
    page = visit(tmp_path / "r.html")
    assert page.inner_text("#action") == HOSTILE
    assert HOSTILE in page.inner_text("h1")
    assert page.locator("img").count() == 0
    page.click("#next-fault")
    assert page.inner_text("#fault") == "microphone stale"


def test_the_map_shows_what_is_written_and_where_the_read_looks(visit, tmp_path):
    kit.casl("run", "goal-search", "--sim", "goal-search", "--fast", "--episodes", 1, "--report", tmp_path / "r.html")
    page = visit(tmp_path / "r.html")

    def lit_cells():
        drawn = "Array.from(document.getElementById('map').getContext('2d').getImageData(0, 0, 440, 215).data)"
        pixels, middles = (
            np.reshape(page.evaluate(drawn), (215, 440, 4)),
            ((np.arange(15) + 0.5) * 215 / 15).astype(int),
        )
        return [pixels[middles][:, left + middles, :3].any(axis=2).sum() for left in (0, 225)]

    assert page.is_visible("#map")
    written, read = lit_cells()
    assert (written, read) == (1, 225)  # on an empty map the read is even
    page.locator("#scrub").fill(page.get_attribute("#scrub", "max"))
    assert lit_cells()[0] > 1
