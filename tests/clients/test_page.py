"""Tests of the web page in headless Chromium, against the real service."""

import io
import json
import os
import random
import re
import shutil
import struct
import subprocess
import zipfile
import zlib
from datetime import date, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from service import Service

PENGUINS = (Path(__file__).parents[2] / "examples" / "penguins.csv").read_text()
TOKEN = "a-token-for-the-page"
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=30_000)


@pytest.fixture(name="browser", scope="module")
def launch_browser():
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        assert chromium, "these tests need `chromium` on the PATH"
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture(name="page")
def open_page(browser):
    """Open a browser tab. `page.errors` collects console errors; an uncaught exception fails the test."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        tab, uncaught = context.new_page(), []
        tab.errors = []
        tab.on("console", lambda message: message.type == "error" and tab.errors.append(message.text))
        tab.on("pageerror", lambda error: uncaught.append(error))
        yield tab
        assert uncaught == []


def open_url(page, service, path="/"):
    page.goto(f"http://127.0.0.1:{service.port}{path}")


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def click_link(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def drop_file(page, name, text):
    files = page.evaluate_handle(
        "([name, text]) => { const t = new DataTransfer(); t.items.add(new File([text], name)); return t; }",
        [name, text],
    )
    page.locator(".dropzone").dispatch_event("drop", {"dataTransfer": files})


def submit_short_training(page, target):
    page.get_by_label("Target", exact=True).select_option(target)
    page.get_by_text("Layers and settings").click()
    page.get_by_label("Members").fill("2")
    page.get_by_label("Epochs").fill("12")
    click_button(page, "Train")


def submit_prediction(page):
    click_link(page, "Try a prediction")
    click_button(page, "Predict")
    return page.get_by_role("region", name="Prediction")


def run_copied_command(page, directory):
    click_button(page, "Copy")
    expect(page.get_by_text("Copied")).to_be_visible()
    command = page.evaluate("navigator.clipboard.readText()")
    environment = os.environ | {"NEUROND_TOKEN": TOKEN, "no_proxy": "127.0.0.1"}
    result = subprocess.run(["sh", "-c", command], cwd=directory, env=environment, capture_output=True, check=True)
    return command, json.loads(result.stdout)


def train_binary_classifier(service, name):
    service.upload_dataset(name, PENGUINS)
    service.wait_for_job(service.submit_job(name, {"hidden": [{"units": 8}]}, target="sex", epochs=10))


def make_visits_csv(*, shuffle, patient_column="patient"):
    """Return a table whose `level` depends on the patient and increases with `day`."""
    generator = random.Random(0)
    offsets = [generator.gauss(0, 3) for _ in range(30)]
    rows = []
    for index in range(300):
        patient, dose = generator.randrange(30), generator.random()
        level = offsets[patient] + dose + index / 40 + generator.gauss(0, 0.2)
        rows.append(f"p{patient},{date(2020, 1, 1) + timedelta(index)},{dose:.3f},{level:.3f}")
    if shuffle:
        generator.shuffle(rows)
    return "\n".join([f"{patient_column},day,dose,level", *rows])


def train_visits_regression(service, name, patient_column="patient", **settings):
    service.upload_dataset(name, make_visits_csv(shuffle=True, patient_column=patient_column))
    settings = {"target": "level", "epochs": 40, "optimizer": {"learning_rate": 0.02}} | settings
    return service.wait_for_job(service.submit_job(name, {"hidden": [{"units": 8}]}, **settings))


def wait_for_version(page, service, name, version):
    expect(page.get_by_role("heading", name=f"Version {version} is ready")).to_be_visible()
    return service.request_json("GET", f"/networks/{name}@{version}")


def test_upload_train_and_predict_log_no_console_error(page, service):
    open_url(page, service)
    drop_file(page, "penguins.csv", PENGUINS)
    expect(page).to_have_url(re.compile("/ui/datasets/penguins$"))
    page.get_by_label("Type of year").select_option("category")
    expect(page.get_by_text("revision 2")).to_be_visible()
    page.get_by_role("checkbox", name="island").uncheck()
    submit_short_training(page, "species")

    expect(page.get_by_role("heading", name="Version 1 is ready")).to_be_visible()
    expect(page.locator(".chart polyline")).to_have_count(4)
    expect(page.locator(".confusion tbody tr")).to_have_count(3)
    prediction_region = submit_prediction(page)
    expect(prediction_region.get_by_role("definition")).to_have_text("Adelie")
    expect(prediction_region).to_contain_text("bill_length_mm")

    model = service.request_json("GET", "/networks/penguins@1")
    assert model["dataset"] == "penguins@2"
    assert "island" not in model["features"]
    assert page.errors == []


def test_html_and_shell_syntax_in_names_is_escaped(page, service, tmp_path):
    column, target = "<img src=x onerror=alert(1)>'$(touch made)'", "</text><script>alert(2)</script>"
    classes = ["<b>企鹅</b>", "it's `touch made` &amp;"]
    rows = [f"{index % 2 + index / 100},{classes[index % 2]},{classes[index % 2]}" for index in range(60)]
    open_url(page, service)
    drop_file(page, "<i>odd.csv", "\n".join([f"{column},__proto__,{target}", *rows]))
    expect(page.get_by_role("checkbox", name=column)).to_be_checked()
    submit_short_training(page, target)
    expect(page.locator(".confusion thead th")).to_have_text(classes)
    expect(page.locator("main").locator("b, img:not(.plot), script")).to_have_count(0)

    click_link(page, "Try a prediction")
    page.get_by_label(column).fill("1.3")
    page.get_by_label("__proto__").select_option(classes[1])
    click_button(page, "Predict")
    expect(page.get_by_role("definition")).to_have_text(classes[1])
    expect(page.locator("main").locator("b, img, script")).to_have_count(0)
    _, response = run_copied_command(page, tmp_path)
    assert response["predictions"][0]["label"] == classes[1]
    assert response["warnings"] == []
    assert list(tmp_path.iterdir()) == []
    assert page.errors == []


def test_page_prompts_for_revision_date_format_and_task(page, service):
    text = "day,grade\n" + "".join(f"0{index % 9 + 1}/02/2020,{index % 5 + 3}\n" for index in range(45))
    file = {"name": "grades.csv", "mimeType": "text/csv", "buffer": text.encode()}
    service.upload_dataset("grades", "a,b\n1,2\n")
    open_url(page, service)
    page.locator("input[type=file]").set_input_files(file)
    click_button(page, "Add as a new revision")
    expect(page.get_by_role("alert")).to_contain_text("order of day and month")
    page.get_by_label("Date format").fill("dmy")
    click_button(page, "Upload again")
    expect(page.get_by_text("revision 2")).to_be_visible()

    submit_short_training(page, "grade")
    expect(page.get_by_label("Task")).to_be_focused()
    page.get_by_label("Task").select_option("regression")
    click_button(page, "Train")
    click_link(page, "Open the model")
    click_link(page, "Versions")
    with page.expect_download() as download:
        click_button(page, "ONNX")
    assert download.value.path().read_bytes() == service.send_request("GET", "/networks/grades/onnx?dates=seconds")[1]


def test_page_prompts_for_token_and_omits_it_from_urls(page, tmp_path):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    with Service("--token", TOKEN) as secured_service:
        open_url(page, secured_service)
        page.get_by_label("Token", exact=True).fill("wrong")
        click_button(page, "Continue")
        expect(page.get_by_role("alert")).to_contain_text("not accepted")
        page.get_by_label("Token", exact=True).fill(TOKEN)
        click_button(page, "Continue")
        drop_file(page, "penguins.csv", PENGUINS)
        submit_short_training(page, "body_mass_g")
        expect(page.locator("img.plot")).to_have_js_property("naturalWidth", 720)
        page.reload()
        expect(submit_prediction(page)).to_contain_text("body_mass_g")
        command, response = run_copied_command(page, tmp_path)
        assert "$NEUROND_TOKEN" in command and TOKEN not in page.content()
        assert response["predictions"][0]["value"] > 0

        click_link(page, "Versions")
        with page.expect_download() as download:
            click_button(page, "Weights (JSON)")
        assert json.loads(download.value.path().read_text())["targets"] == ["body_mass_g"]
        click_button(page, "Forget token")
        expect(page.get_by_role("dialog")).to_be_visible()
    assert any("/events" in url for url in urls)
    assert [url for url in urls if TOKEN in url] == []


def test_job_progress_resumes_after_reload_and_restart(page, monkeypatch):
    with Service() as restarted:
        restarted.upload_dataset("long", PENGUINS)
        network = {"hidden": [{"units": 256}, {"units": 256}]}
        job = restarted.submit_job("long", network, target="species", epochs=100_000, batch_size=1, threads=1)
        progress = page.get_by_text(re.compile(r"Epoch [\d,]+ of 100,000"))
        open_url(page, restarted, f"/ui/jobs/{job['id']}")
        expect(progress).to_be_visible()
        page.reload()
        expect(progress).to_contain_text("left")

        restarted.stop_process()
        expect(page.get_by_text("Reconnecting")).to_be_visible()
        before = page.get_by_role("progressbar").evaluate("bar => bar.value")
        monkeypatch.setattr("service.find_free_port", lambda: restarted.port)
        restarted.start_process()
        expect(page.get_by_text("Reconnecting")).to_be_hidden()
        # The 0.0003 progress margin ensures that events emitted before the restart cannot satisfy the condition.
        page.wait_for_function("before => document.querySelector('progress').value > before + 0.0003", arg=before)

        click_button(page, "Cancel")
        expect(page.get_by_text("This job was cancelled")).to_be_visible()
        assert restarted.request_json("GET", f"/jobs/{job['id']}")["state"] == "cancelled"


def test_alias_update_preserves_threshold(page, service):
    train_binary_classifier(service, "moved")
    service.wait_for_job(
        service.request_json("POST", "/networks/moved/train", {"dataset": "moved", "target": "sex", "epochs": 5})
    )
    decision = {"threshold": 0.3, "positive": "male"}
    service.request_json("PUT", "/networks/moved/aliases/production", {"version": 1} | decision)
    open_url(page, service, "/ui/networks/moved/versions")
    expect(page.get_by_label("Threshold")).to_have_value("0.3")
    page.get_by_label("Points at version").select_option("2")
    click_button(page, "Set the alias")
    expect(page.get_by_text("production now points at version 2")).to_be_visible()
    assert service.request_json("GET", "/networks/moved")["aliases"] == {"production": {"version": 2} | decision}
    assert page.errors == []


def test_slider_threshold_is_saved_in_alias(page, service):
    train_binary_classifier(service, "slid")
    open_url(page, service, "/ui/networks/slid")
    click_button(page, "Best F-score")
    click_link(page, "Use in an alias")
    click_button(page, "Set the alias")
    expect(page.get_by_text("production now points at version 1")).to_be_visible()
    curve = service.request_json("GET", "/networks/slid@1")["metrics"]["validation"]["thresholds"]
    scores = service.request_json("POST", "/networks/slid/evaluate", {})
    assert scores["f_score"] == pytest.approx(max(point["f_score"] for point in curve))


@pytest.mark.parametrize(("name", "settings"), [("explicit", {}), ("ensemble", {"automatic": True, "members": 2})])
def test_page_runs_each_study_and_renders_result(page, service, name, settings):
    service.upload_dataset(name, PENGUINS)
    service.wait_for_job(service.submit_job(name, {"hidden": [{"units": 8}]}, target="sex", epochs=4, **settings))
    for study, heading in [
        ("sweep", "Trials"),
        ("learning curve", "Would more rows help?"),
        ("cross-validation", "Mean scores over 5 folds"),
        ("gradient check", "Backpropagation against finite differences"),
    ]:
        open_url(page, service, f"/ui/networks/{name}/studies")
        click_button(page, f"Run the {study}")
        result = page.locator("section", has=page.get_by_role("heading", name=heading))
        expect(result.locator("img.plot, .chart svg, .bars")).to_be_visible()
    assert page.errors == []


def test_results_show_new_groups_and_later_dates(page, service):
    column = "<b>patient</b>"
    job = train_visits_regression(service, "shifted", column, refit=True)
    study = service.wait_for_job(service.request_json("POST", "/networks/shifted/cross-validate", job["settings"]))
    for path, metrics in [
        (f"/ui/jobs/{study['id']}", study["result"]),
        (f"/ui/jobs/{job['id']}", job["result"]["metrics"]),
        ("/ui/networks/shifted", job["result"]["metrics"]),
    ]:
        open_url(page, service, path)
        for split, title, expected_column in [
            ("new_groups", "New groups", column),
            ("later_dates", "Later dates", "day"),
        ]:
            scores, interval = page.get_by_role("group", name=title), metrics[split]["confidence_intervals"]["wape"]
            expect(scores.locator("code")).to_have_text(expected_column)
            expect(scores).to_contain_text(f"WAPE{metrics[split]['wape']:.1%}")
            expect(scores).to_contain_text(f"95% CI {interval['lower']:.1%} to {interval['upper']:.1%}")
    expect(page.locator("img.plot")).to_be_visible()
    page.get_by_role("radio", name="New groups").check()
    expect(page.get_by_role("row", name="WAPE")).to_contain_text(f"{metrics['new_groups']['wape']:.1%}")
    expect(page.locator("main").locator("b, img.plot")).to_have_count(0)
    assert page.errors == []


def test_loss_chart_omits_follow_up_runs(page, service):
    job = train_visits_regression(service, "refitted", refit=True)
    open_url(page, service, f"/ui/jobs/{job['id']}")
    expect(page.get_by_text(f"Not drawn: {job['runs'] - 1} runs")).to_contain_text("Last epoch: training")
    expect(page.locator(".chart polyline")).to_have_count(2)
    expect(page.get_by_text("refitted with the validation rows")).to_be_visible()
    page.get_by_text("Layer statistics").click()
    expect(page.get_by_role("columnheader", name="Saturated units")).to_be_visible()
    expect(page.get_by_text(f"those of epoch {job['result']['diagnosis']['gradient_epoch']}.")).to_be_visible()
    assert page.errors == []


def test_classifier_shows_calibration_and_exports_held_out_predictions(page, service):
    train_binary_classifier(service, "calibrated")
    open_url(page, service, "/ui/networks/calibrated")
    expect(page.get_by_text("95% CI").first).to_be_visible()
    expect(page.get_by_role("row", name="Brier score")).to_be_visible()
    expect(page.get_by_role("img", name="Observed frequency")).to_have_js_property("naturalWidth", 720)
    expect(page.get_by_text("New groups")).to_have_count(0)
    click_link(page, "Versions")
    with page.expect_download() as download:
        click_button(page, "Held-out predictions (CSV)")
    assert download.value.path().read_bytes() == service.fetch_bytes("/networks/calibrated/held-out")
    assert page.errors == []


def test_scores_render_without_confidence_intervals(page, service):
    train_binary_classifier(service, "legacy")
    version = service.request_json("GET", "/networks/legacy@1")
    for metrics in version["metrics"].values():
        for field in ("confidence_intervals", "method", "brier", "calibration"):
            del metrics[field]
    page.route("**/networks/legacy@latest", lambda route: route.fulfill(json=version))
    open_url(page, service, "/ui/networks/legacy")
    expect(page.get_by_role("term").first).to_have_text("Accuracy")
    expect(page.get_by_text(re.compile("95% CI|Brier|Calibration"))).to_have_count(0)
    assert page.errors == []


@pytest.mark.parametrize("targets", [["level"], ["level", "dose"]])
def test_regression_prediction_shows_interval(page, service, tmp_path, targets):
    job = train_visits_regression(service, f"interval-{len(targets)}", target=targets)
    open_url(page, service, f"/ui/jobs/{job['id']}")
    intervals = submit_prediction(page).get_by_text("90% prediction interval")
    expect(intervals).to_have_count(len(targets))
    prediction = run_copied_command(page, tmp_path)[1]["predictions"][0]
    bounds = [prediction[key] if len(targets) == 1 else prediction[key]["level"] for key in ("lower", "upper")]
    displayed_bounds = intervals.first.inner_text().split(": ")[1].split(" to ")
    assert [float(bound) for bound in displayed_bounds] == pytest.approx(bounds, rel=1e-3)
    assert page.errors == []


def test_prediction_omits_interval_if_model_has_none(page, service, tmp_path):
    job = train_visits_regression(service, "unvalidated", split={"train": 1})
    open_url(page, service, f"/ui/jobs/{job['id']}")
    expect(submit_prediction(page).get_by_role("definition")).to_have_count(1)
    expect(page.get_by_role("alert")).to_have_count(0)
    assert "interval" not in run_copied_command(page, tmp_path)[0]


def test_training_form_defaults_to_service_split_and_can_request_random(page, service):
    service.upload_dataset("ordered", make_visits_csv(shuffle=False))
    open_url(page, service, "/ui/datasets/ordered")
    expect(page.get_by_label("Split").locator("option:checked")).to_have_text("Chosen by the service")
    submit_short_training(page, "level")
    assert wait_for_version(page, service, "ordered", 1)["settings"]["split"]["by"] == {"time": "day"}
    expect(page.get_by_text("The rows are in the order of")).to_be_visible()

    open_url(page, service, "/ui/datasets/ordered")
    page.get_by_text("Layers and settings").click()
    page.get_by_label("Split").select_option("random")
    page.get_by_label("Refit").select_option("no")
    page.get_by_label("Other settings").fill('{"split": {"seed": 3}}')
    page.get_by_text("Layers and settings").click()
    submit_short_training(page, "level")
    settings = wait_for_version(page, service, "ordered", 2)["settings"]
    assert (settings["split"]["by"], settings["split"]["seed"], settings["refit"]) == ("random", 3, False)
    open_url(page, service, "/ui/networks/ordered/versions")
    expect(page.get_by_role("row", name="Version 2")).to_contain_text("split.by random · refit false")
    assert page.errors == []


def test_group_split_advice_preserves_fractions_and_seed(page, service):
    split = {"train": 0.7, "validation": 0.2, "test": 0.1, "seed": 3}
    train_visits_regression(service, "advised", split=split)
    open_url(page, service, "/ui/networks/advised")
    page.get_by_role("listitem").filter(has_text="On new values of").get_by_role("button", name="Try this").click()
    assert wait_for_version(page, service, "advised", 2)["settings"]["split"] == split | {"by": {"group": "patient"}}
    assert page.errors == []


def test_time_split_advice_gives_automatic_network_validation_rows(page, service):
    generator = random.Random(0)
    rows = [
        f"{date(2020, 1, 1) + timedelta(index)},{index // 30 * 7 % 10 + generator.random()}" for index in range(300)
    ]
    generator.shuffle(rows)
    service.upload_dataset("trend", "\n".join(["day,level", *rows]))
    job = service.wait_for_job(service.submit_job("trend", {}, target="level", members=2, epochs=60))
    assert job["settings"]["split"]["validation"] == 0
    open_url(page, service, "/ui/networks/trend")
    page.get_by_role("listitem").filter(has_text="On the latest dates").get_by_role("button", name="Try this").click()
    split = wait_for_version(page, service, "trend", 2)["settings"]["split"]
    assert (split["by"], split["validation"]) == ({"time": "day"}, 0.2)
    assert page.errors == []


def test_sweep_trials_show_kept_epoch(page, service):
    job = train_visits_regression(service, "swept", route="sweep", grid={"l2": [0, 1]})
    open_url(page, service, f"/ui/jobs/{job['id']}")
    trials = page.get_by_role("table").filter(has_text="Kept epoch")
    expect(trials.locator("td:nth-child(4)")).to_have_text(
        [str(trial["kept_epoch"]) for trial in job["result"]["trials"]]
    )
    assert page.errors == []


def encode_png(red, green, blue):
    def encode_chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, pixels = struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0), zlib.compress(bytes([0, red, green, blue]))
    return (
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(b"IHDR", header)
        + encode_chunk(b"IDAT", pixels)
        + encode_chunk(b"IEND", b"")
    )


def test_image_dataset_shows_samples_of_each_class(page, service):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for index in range(30):
            archive.writestr(f"dusk/{index}.png", encode_png(200, 30, index))
            archive.writestr(f"sea/{index}.png", encode_png(10, 30, 220))
    warnings = service.upload_dataset("skies", data.getvalue())["warnings"]
    assert [warning["code"] for warning in warnings] == ["duplicate_rows"]
    open_url(page, service, "/ui/datasets/skies")
    expect(page.get_by_role("img", name="dusk")).to_have_count(5)
    corner_pixel_script = "canvas => [...canvas.getContext('2d').getImageData(31, 31, 1, 1).data]"
    assert page.get_by_role("img", name="sea").last.evaluate(corner_pixel_script) == [10, 30, 220, 255]
    assert page.errors == []
