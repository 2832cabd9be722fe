"""Every lesson in JupyterLab: Run All, then use every control. Too slow for the suite, so name this file to run it.

It leaves a picture of each widget, before and after, in runs/screenshots.
"""

import time

import pytest
from fakes import notebook_of
from playwright.sync_api import expect

from memlib.paths import NOTEBOOKS, RUNS

FAULTS = (
    "[data-mime-type='application/vnd.jupyter.stderr'], .jp-RenderedError, .jp-LogConsoleStatusItem.jp-mod-selected"
)
USES = {
    ".widget-text input[type=text]": lambda box: box.fill("I have gone off coffee. What do I drink now?") or box.blur(),
    ".widget-textarea textarea": lambda box: box.fill(box.input_value() + "\nI have gone off coffee."),
    ".widget-text input[type=number]": lambda box: box.fill("2") or box.blur(),
    ".widget-datepicker input": lambda box: box.fill("2024-06-01"),
    ".noUi-handle": lambda handle: handle.press("ArrowRight") or handle.press("ArrowRight"),
    ".widget-checkbox input": lambda box: box.click() or settle(box.page) or box.click(),
    ".widget-dropdown select, .widget-select select": lambda menu: menu.select_option(index=last_option(menu)),
    ".widget-radio-box input, .widget-toggle-buttons button": lambda choice: choice.click(),
    ".jupyter-widget-Collapse-header, .widget-html summary": lambda fold: fold.click(),
    "button.widget-button:not(.widget-upload)": lambda button: button.click(),
}


def last_option(menu):
    return menu.locator("option").count() - 1


def settle(page):
    time.sleep(1)
    expect(page.get_by_text("| Idle")).to_be_visible()


@pytest.mark.parametrize("lesson", sorted(NOTEBOOKS.glob("[0-5]*.ipynb")), ids=lambda path: path.name[:2])
def test_lesson(run_in_lab, lesson):
    page = run_in_lab(lesson)
    expect(page.get_by_text("| Busy")).to_be_visible()
    expect(page.locator(".jp-InputPrompt", has_text="*")).to_have_count(0)
    settle(page)
    page.set_default_timeout(20_000)
    page.set_viewport_size({"width": 1400, "height": 1400})
    outputs = page.locator(".jp-OutputArea-output", has=page.locator(".jupyter-widgets"))
    widgets = [output for output in outputs.all() if output.is_visible()]
    assert widgets
    for number, widget in enumerate(widgets):
        name = f"{lesson.name[:2]}_{number}"
        widget.screenshot(path=RUNS / "screenshots" / f"{name}_before.png")
        for selector, use in USES.items():
            for control in widget.locator(selector).all():
                if control.is_visible() and control.is_enabled():
                    use(control)
                    settle(page)
        widget.screenshot(path=RUNS / "screenshots" / f"{name}_used.png")
    assert page.locator(FAULTS).all_inner_texts() == []


def test_a_failing_control_is_noticed(run_in_lab, tmp_path):
    code = "import ipywidgets\nbutton = ipywidgets.Button()\nbutton.on_click(lambda _: 1 / 0)\nbutton"
    page = run_in_lab(notebook_of(code, tmp_path))
    page.locator("button.widget-button").click()
    expect(page.locator(FAULTS)).to_have_count(1, timeout=15_000)
