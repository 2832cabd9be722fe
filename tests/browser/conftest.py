"""A JupyterLab server of the test's own, and headless Chromium to drive it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from memlib.paths import RUNS

SCREENSHOTS = RUNS / "screenshots"
# Rendering every cell keeps widgets in the page while they are out of view.
SETTINGS = {
    "@jupyter-widgets/jupyterlab-manager/plugin": {"saveState": True},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false"},
}
NO_NETWORK = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
NO_NETWORK += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]


@pytest.fixture
def lab(tmp_path):
    """The server's folder, and a function from a notebook's name to its address."""
    folder, runtime, token = tmp_path / "notebooks", tmp_path / "runtime", secrets.token_hex()
    folder.mkdir()
    for name, values in SETTINGS.items():
        path = tmp_path / "settings" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    environment = os.environ | {
        "JUPYTER_TOKEN": token,
        "JUPYTER_RUNTIME_DIR": str(runtime),
        "JUPYTERLAB_SETTINGS_DIR": str(tmp_path / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(tmp_path / "workspaces"),
    }
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", *NO_NETWORK]
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=folder, env=environment) as server:
        try:
            deadline = time.monotonic() + 120
            while not list(runtime.glob("jpserver-*-open.html")):
                assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
                time.sleep(0.2)
            url = json.loads(next(runtime.glob("jpserver-*.json")).read_text())["url"]
            yield folder, lambda name: f"{url}lab/tree/{name}?token={token}"
        finally:
            server.terminate()


@pytest.fixture
def run_in_lab(lab, request):
    """Open a notebook, choose Run All, and return the page. A screenshot is left in runs/screenshots."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    folder, address = lab
    expect.set_options(timeout=240_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(240_000)

        def run(notebook):
            shutil.copy(notebook, folder)
            page.goto(address(notebook.name))
            expect(page.get_by_text("| Idle")).to_be_visible()
            page.get_by_role("menuitem", name="Run").click()
            page.get_by_text("Run All Cells", exact=True).click()
            return page

        yield run
        page.screenshot(path=SCREENSHOTS / f"{request.node.name}.png")
