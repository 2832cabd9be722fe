"""The wheel, installed apart from the checkout. It borrows this environment's dependencies, to save their download."""

import os
import subprocess
import sys

import nbformat
from nbformat.v4 import new_code_cell, new_notebook

from memlib.paths import SHIPPED

LESSON = """
from memlib import paths
from memlib.methods.preflstm import PreferenceFilter

print(PreferenceFilter.load().probability(["I love jazz."]) > 0.5, paths.PACKAGE, paths.DATA)
"""
KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}


def test_init_and_run_work_from_a_wheel(tmp_path):
    site, book = tmp_path / "site", tmp_path / "book"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, SHIPPED], check=True)

    def python(*arguments, folder=tmp_path):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)

    assert "memlib init" in python("-m", "memlib", "run", "00").stderr
    assert python("-m", "memlib", "init", book).returncode == 0
    assert "nothing is overwritten" in python("-m", "memlib", "init", book).stderr
    assert (book / "README.md").read_text().strip() == (SHIPPED / "README.md").read_text().strip()
    for part in ("notebooks", "data/checkpoints", "data/results", "docs"):
        assert {file.name for file in (book / part).glob("[!.]*")} == {
            file.name for file in (SHIPPED / part).glob("[!.]*")
        }
    nbformat.write(new_notebook(cells=[new_code_cell(LESSON)], metadata=KERNEL), book / "notebooks/60_mine.ipynb")
    assert python("-m", "memlib", "run", "60", folder=book).stderr == ""
    assert f"[ True] {site / 'memlib'} {book / 'data'}" in (book / "runs/quick/60_mine.ipynb").read_text()
