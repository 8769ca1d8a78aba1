import shutil

import numpy as np
import pytest
from PIL import Image
from support import bags, scenes
from support.clouds import scatter
from support.scenes import box, frame

from transfusion_py.geometry.boxes import COLOURS

HOSTILE = "<img src=x onerror=window.pwned=1></script>$$x$$"
MODEL = "Bokeh.documents[0].get_model_by_name('{}')"
# The points, and then the boxes of each layer.
SHOWN = (
    MODEL.format("viewer") + ".renderers.filter(r => ['Scatter', 'Rect'].includes(r.glyph.type))"
    ".map(r => r.data_source.get_length() ?? 0)"
)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if path is None:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def open_page(browser):
    """Opens a report. At the test's end, it must have logged no error and fetched nothing."""
    page, troubles = browser.new_page(viewport={"width": 1260, "height": 1300}), []
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(str(error)))
    page.on(
        "request",
        lambda r: r.url.endswith(".html") or r.url.startswith("data:") or troubles.append(r.url),
    )

    def go(path):
        page.goto(path.as_uri())
        page.wait_for_function("window.Bokeh?.documents[0]?.is_idle")
        return page

    yield go
    assert not page.evaluate("window.pwned")
    assert troubles == []
    page.close()


@pytest.mark.slow
def test_stepping_through_an_evaluation(cli, open_page, tmp_path):
    """The frames have 0, 2 and 1 misses."""
    cars = [box(-20 * i, 0) for i in range(3)]
    found = [
        frame([{**car, "score": 0.9} for car in cars[:n]], i, frame_id=HOSTILE, file=HOSTILE)
        for i, n in enumerate((3, 1, 2))
    ]
    scenes.write(tmp_path / "<b>found.jsonl", found)
    scenes.write(
        tmp_path / "truth.jsonl",
        [frame([*cars, box(label=HOSTILE)], i, frame_id=HOSTILE) for i in range(3)],
    )
    cli("evaluate", "<b>found.jsonl", "truth.jsonl", "--report", "r.html")
    page = open_page(tmp_path / "r.html")
    assert "<b>found.jsonl" in page.inner_text("body")
    assert "Give the input with --clouds" in page.inner_text("body")
    misses = [page.evaluate(SHOWN)[3]]
    for button in ("Next", "Next", "Next", "Previous"):
        page.get_by_role("button", name=button).click()
        page.wait_for_timeout(200)
        misses.append(page.evaluate(SHOWN)[3])
    assert misses == [2, 1, 0, 0, 1]
    assert page.get_by_text(f"in {HOSTILE}").is_visible()

    view = f"Bokeh.index.find_one({MODEL.format('viewer')})"
    x, y = page.evaluate(
        "(v => (r => [r.x + v.frame.x_scale.compute(0), r.y + "
        f"v.frame.y_scale.compute(0)])(v.el.getBoundingClientRect()))({view})"
    )
    page.mouse.move(x, y)
    page.get_by_text("4.4 x 1.9 x 1.6 m").first.wait_for()
    start = MODEL.format("viewer") + ".x_range.start"
    page.mouse.wheel(0, -300)
    page.wait_for_function(f"{start} > -60")
    zoomed = page.evaluate(start)
    page.mouse.down()
    page.mouse.move(x + 200, y, steps=4)
    page.mouse.up()
    page.wait_for_function(f"{start} < {zoomed - 5}")


@pytest.mark.slow
def test_the_counts_follow_the_score_and_the_head_says_how_it_was_made(cli, open_page, tmp_path):
    bag = bags.write(tmp_path / "bag", bags.drive(1))
    cli("detect", bag, "--model", "builtin", "-o", "a.jsonl", "-p", "score_threshold:=0.07")
    stamp = {"stamp_ns": bags.START_NS}
    found = [box(10, score=0.3), box(-10, label="TRUCK", score=0.08), box(0, 20, score=0.6)]
    scenes.write(tmp_path / "a.jsonl", [frame(found, **stamp)])
    scenes.write(tmp_path / "truth.jsonl", [frame([box(10)], **stamp)])
    cli("evaluate", "a.jsonl", "truth.jsonl", "--min-points", 5, "--report", "r.html")
    page = open_page(tmp_path / "r.html")
    facts = (
        "not for driving",
        "bag:/points",
        "score_threshold 0.07",
        "-64 to 64 m",
        "5 or more points",
    )
    assert [fact for fact in facts if fact not in page.inner_text("dl")] == []
    assert page.inner_text("body").count("SHA-256") == 1
    for score, shown, words in (
        (0, [1, 1, 0, 2], "false negatives: 0, false positives: 2"),
        (0.5, [0, 0, 1, 1], "false negatives: 1, false positives: 1"),
    ):
        page.evaluate(f"{MODEL.format('score')}.value = {score}")
        page.get_by_text(words).wait_for()
        assert page.evaluate(SHOWN)[1:] == shown
    cli("view", bag, "--detections", "a.jsonl", "-o", "a.png")
    assert "not for driving" in Image.open(tmp_path / "a.png").text["Description"]


@pytest.mark.slow
def test_against_shows_both_sides_and_steps_through_time(cli, open_page, tmp_path):
    """Frame 30 is worse and frame 44 better. The other 43 are unchanged."""
    cars = [box(-20 * k, score=0.9, id=k) for k in range(3)]
    for name, misses in (("truth", {}), ("ours", {30: 2}), ("other", {44: 1})):
        scenes.write(
            tmp_path / f"{name}.jsonl", [frame(cars[misses.get(i, 0) :], i) for i in range(45)]
        )
    cli("evaluate", "ours.jsonl", "truth.jsonl", "--against", "other.jsonl", "--report", "r.html")
    page = open_page(tmp_path / "r.html")
    assert page.inner_text(".headline").startswith("Against other.jsonl: too few")
    for words in ("Model of the other", "Better frames: 1. Worse frames: 1.", "0 → 2", "IDF1"):
        assert words in page.inner_text("body")
    dashed = (
        "[...Bokeh.documents[0].all_models].filter(m => m.type == 'Plot' || m.type == 'Figure')"
    )
    dashed += ".filter(m => m.title?.text?.includes('dashed')).map(m => m.renderers.length)"
    assert page.evaluate(dashed) == [2] * 4
    assert page.evaluate(SHOWN)[1:3] == [0, 2]
    for button, stamp in (
        ("Next", "5.400"),
        ("In time order", "5.400"),
        ("Previous", "5.300"),
        ("Most changed first", "4.000"),
    ):
        page.get_by_role("button", name=button).click()
        page.get_by_text(f"at {stamp} s in base_link").wait_for()


@pytest.mark.slow
def test_a_comparison_shows_both_sides_over_the_points(cli, probe, open_page, tmp_path):
    bag = bags.write(tmp_path / "bag", bags.drive(3))
    cli("detect", bag, "--model", probe, "-o", "a.jsonl")
    lines = scenes.read(tmp_path / "a.jsonl")
    lines[1]["objects"].append(box(score=0.9))
    scenes.write(tmp_path / "b.jsonl", lines)
    assert cli("compare", "a.jsonl", "b.jsonl", "--report", "r.html", check=False).status == 1
    page = open_page(tmp_path / "r.html")
    assert "Verdict: differ" in page.inner_text(".headline")
    assert page.evaluate(SHOWN) == [2000, 1, 1, 0, 1]


@pytest.mark.slow
def test_a_long_crowded_run_stays_under_20_mb(cli, tmp_path):
    (tmp_path / "clouds").mkdir()
    for i in range(45):
        np.save(tmp_path / f"clouds/{i}.npy", scatter(i, 60_000)[:, :3])
    for name, side in zip(("found", "truth"), scenes.scene(0, frames=45, objects=700), strict=True):
        scenes.write(
            tmp_path / f"{name}.jsonl",
            [{**line, "stamp_ns": line["stamp_ns"] - 10**9} for line in side],
        )
    cli("evaluate", "found.jsonl", "truth.jsonl", "--report", "r.html", "--clouds", "clouds")
    page = (tmp_path / "r.html").read_text()
    assert 10e6 < len(page.encode()) < 20e6
    for left_out in ("The 40 worst of 45 frames", "Points are thinned", "Only the first 500 boxes"):
        assert left_out in page


def test_a_report_cannot_take_another_files_name(cli):
    assert (
        "must end in .html"
        in cli("evaluate", "a.jsonl", "b.jsonl", "--report", "b.jsonl", check=False).err
    )


def test_a_picture_has_each_box_in_its_place(cli, refusal, probe, tmp_path):
    bag = bags.write(tmp_path / "bag", bags.drive(2))
    stamp = {"stamp_ns": bags.START_NS + bags.PERIOD_NS}
    scenes.write(tmp_path / "found.jsonl", [{**frame([box(-20, 10, score=0.9)]), **stamp}])

    def centre_of_cars(*options):
        cli("view", bag, "-o", "a.png", "--reach", 70, "--frame", 1, *options)
        pixels = np.array(Image.open(tmp_path / "a.png")).astype(int)
        pixels[:60, :100] = 0  # the legend
        rows, columns = np.nonzero(abs(pixels - COLOURS["CAR"]).sum(axis=2) < 30)
        return (columns.mean() - 700) / 10, (440 - rows.mean()) / 10

    assert centre_of_cars("--detections", "found.jsonl") == pytest.approx((-20, 10), abs=0.4)
    cli("detect", bag, "--model", probe, "-o", "out.jsonl")
    assert centre_of_cars("--model", probe) == pytest.approx(
        centre_of_cars("--detections", "out.jsonl"), abs=0.01
    )
    assert "no frame 2" in refusal("view", bag, "-o", "a.png", "--frame", 2, "--model", probe)


def test_a_rerun_recording_needs_no_display(cli, refusal, probe, tmp_path, monkeypatch):
    pytest.importorskip("rerun")
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    bag = bags.write(tmp_path / "bag", bags.drive(3))
    scenes.write(tmp_path / "truth.jsonl", [{**frame([box()]), "stamp_ns": bags.START_NS}])
    cli("view", bag, "--model", probe, "--truth", "truth.jsonl", "--save", "a.rrd")
    content = (tmp_path / "a.rrd").read_bytes()
    assert content.startswith(b"RRF")
    assert len(content) > 3 * 2000 * 10
    assert all(path in content for path in (b"/points", b"/boxes/detections", b"/boxes/truth"))
    assert "--save" in refusal("view", bag, "--model", probe)
