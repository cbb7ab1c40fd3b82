"""`make demo`, in this environment in place of the one that it would set up."""

import shutil
import sysconfig

from tests.cli.pages import Page
from tests.project.support import ROOT, run
from tests.serving.servers import program


def test_the_demo_finds_an_incident_without_labels_and_compares_two_models(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    installed = ("--assume-old=.venv/.demo", "VENV=.venv", f"BIN={sysconfig.get_path('scripts')}")
    output = run(program("make"), "-f", ROOT / "Makefile", "demo", *installed, cwd=tmp_path)
    assert "2025-03-23  estimated_f1<reference-0.02 in group warehouse is firing" in output
    assert output.count("is firing") == 1 and "b is better" in output
    told = Page(tmp_path / "report.html").summary
    assert "In group “warehouse”, estimated F1 fell" in told and "starting 2025-03-23" in told
    assert "model “candidate” is better than “score”" in told
