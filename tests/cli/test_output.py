"""The tables in the terminal."""

import re
import subprocess
from pathlib import Path

import pytest
from sklearn.metrics import confusion_matrix, f1_score

from tests.cli.support import COMMAND, LABELS, SCORES, arguments, scored_log, write


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "60")


def test_the_tables(cli):
    log = scored_log()
    log.to_csv("log")
    outcome = cli("eval log", SCORES, "--group region --time time --every 2h")
    rows = [line.split() for line in outcome.out.splitlines()]
    assert ["f1", f"{f1_score(log['label'], log['guess']):.4f}"] in [row[:2] for row in rows]
    for label, counts in enumerate(confusion_matrix(log["label"], log["guess"])):
        assert [str(label), *map(str, counts)] in rows
    assert ["eu", str(sum(log["region"] == "eu"))] in [row[:2] for row in rows]
    assert ["2024-03-01", "02:00", str(sum(log["time"].dt.hour // 2 == 1))] in [row[:3] for row in rows]
    assert "\x1b" not in outcome.out and outcome.err == ""


def test_a_narrow_terminal_loses_columns_and_never_digits(cli, terminal):
    scored_log().to_csv("log")
    outcome = cli("eval log", SCORES, "--group region")
    assert "more columns need a wider screen" in outcome.out and "…" not in outcome.out
    assert "600 rows" in outcome.err  # the progress bar


def test_the_worst_group_is_one_that_is_surely_bad(cli):
    write("log", "label,guess,g\n1,0,tiny\n" + "1,0,bad\n1,1,bad\n1,0,bad\n" * 100 + "1,1,good\n" * 100)
    lines = cli("eval log", LABELS, "--group g").out.splitlines()
    assert [line.split()[0] for line in lines[-3:]] == ["bad", "tiny", "good"]


def test_the_live_table(terminal, monkeypatch):
    write("log", "label,guess,g\n" + "".join(f"1,1,group{n}\n" for n in range(100)))
    monkeypatch.setenv("LINES", "24")
    done = subprocess.run(
        [*COMMAND, *arguments("watch -", LABELS, "--group g")], input=Path("log").read_bytes(), capture_output=True
    )
    screens = done.stdout.decode()
    assert done.returncode == 0 and screens.endswith("\n") and "\x1b[?25h" in screens  # the cursor is back
    assert re.search(r"The worst \d of 100 groups", screens) and "The worst 50 of 100 groups" in screens


def test_an_ascii_terminal_and_a_reader_that_leaves(monkeypatch):
    write("log", "label,guess,g\n" + "".join(f"1,1,東京{n}\n" for n in range(3000)))
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [*COMMAND, *arguments("eval log", LABELS, "--group g")]
    assert b"\\u6771\\u4eac0" in subprocess.run(command, capture_output=True, check=True).stdout
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
