import nbformat
import pytest

from memlib import MemlibError
from memlib.lessons.runner import WIDGET_NOTE, find_lessons, parameters_for, run_lesson

KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
BUTTON = "import ipywidgets\nbutton, log = ipywidgets.Button(), ipywidgets.Output()"


def lesson(folder, *sources, name="07_trial", parameters="count = 1  # how many\nloud = False\nlabel = ''"):
    cells = [nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]})]
    cells += [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=KERNEL), folder / f"{name}.ipynb")
    return folder / f"{name}.ipynb"


def test_a_run_takes_typed_parameters_and_saves_a_valid_notebook_without_widget_state(tmp_path):
    path, executed = lesson(tmp_path, "print(count + 1, loud, label)", BUTTON, "button"), tmp_path / "runs" / "07.ipynb"
    before = path.read_bytes()
    [parameters] = parameters_for([path], {"count": "4", "loud": "True", "label": '"a" OR *'})
    run_lesson(path, executed, parameters)
    notebook = nbformat.read(executed, 4)
    nbformat.validate(notebook)
    assert notebook.cells[2].outputs[0].text == '5 True "a" OR *\n'
    assert notebook.cells[-1].outputs[0].data == {"text/markdown": WIDGET_NOTE}
    assert "widget-state" not in executed.read_text() and str(tmp_path) not in executed.read_text()
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("button.on_click(lambda _: 1 / 0)\nbutton.click()", "ZeroDivisionError"),
        ("with log:\n    1 / 0", "ZeroDivisionError"),
        ("import time\ntime.sleep(600)", "still running after 10 seconds"),
        ("import os\nos._exit(1)", "kernel died"),
    ],
)
def test_a_failure_names_the_lesson_and_the_cell(tmp_path, source, cause):
    with pytest.raises(MemlibError, match=f"07_trial failed in code cell 3 .*{cause}"):
        run_lesson(lesson(tmp_path, BUTTON, source), tmp_path / "executed.ipynb", {"count": 2}, cell_seconds=10)


def test_a_parameter_goes_only_to_the_lessons_that_take_it(tmp_path):
    lessons = [lesson(tmp_path), lesson(tmp_path, name="08_other", parameters="size = 0.5")]
    assert parameters_for(lessons, {"size": "2"}) == [{}, {"size": 2.0}]


@pytest.mark.parametrize(("given", "message"), [({"cuont": "1"}, "'cuont' for 07_trial"), ({"loud": "maybe"}, "loud")])
def test_a_misspelt_parameter_or_value_is_refused(tmp_path, given, message):
    with pytest.raises(MemlibError, match=message):
        parameters_for([lesson(tmp_path)], given)


def test_a_damaged_notebook_is_refused(tmp_path):
    (tmp_path / "half.ipynb").write_text('{"cells": [')
    with pytest.raises(MemlibError, match="half.ipynb is not a notebook"):
        parameters_for([tmp_path / "half.ipynb"], {})


def test_lessons_are_found_by_number_name_or_path(tmp_path):
    path, _ = lesson(tmp_path), lesson(tmp_path, name="90_figures")
    assert find_lessons(["07", "07_trial", str(path)], tmp_path) == [path] * 3
    assert find_lessons([], tmp_path) == [path]
    with pytest.raises(MemlibError, match="no lesson '99'"):
        find_lessons(["99"], tmp_path)
