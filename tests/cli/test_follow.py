"""Following a file through everything that happens to logs. Each row has its own number."""

import gzip
import itertools
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streammetrics._cli.logs.follow import follow
from tests.cli.support import append, write

HEADER = "n,note\n"


class Scene:
    """A log with its writer and its reader. Each change is dated a second after the last."""

    def __init__(self, folder=".", block_bytes=64):
        self.path, self._block_bytes = Path(folder, "app.log"), block_bytes
        self.written, self.read, self.bad, self.warnings = 0, [], 0, []
        self._clock = itertools.count(1_700_000_000)
        self.put(HEADER)
        self.follower = self._follow()
        self.poll()

    def _follow(self):
        return follow(str(self.path), ["n"], "utf-8", self._block_bytes, self.warnings.append)

    def put(self, text, path=None):
        append(path or self.path, text)
        os.utime(path or self.path, (now := next(self._clock), now))

    def rows(self, count=3, path=None):
        self.put("".join(f"{n},x\n" for n in range(self.written, self.written + count)), path)
        self.written += count

    def _shift(self):
        for old in sorted(self.path.parent.glob("app.log.*"), key=lambda old: -int(old.name.split(".")[2])):
            parts = old.name.split(".")
            old.rename(old.with_name(".".join([*parts[:2], str(int(parts[2]) + 1), *parts[3:]])))
        return self.path.with_name("app.log.1")

    def rename(self):
        self.path.rename(self._shift())
        self.put(HEADER)

    def copy_and_truncate(self):
        shutil.copy2(self.path, self._shift())
        os.truncate(self.path, 0)
        self.put("")

    def compress(self):
        for old in self.path.parent.glob("app.log.*[0-9]"):
            write(f"{old}.gz", gzip.compress(old.read_bytes()))
            shutil.copystat(old, f"{old}.gz")
            old.unlink()

    def restart(self):
        saved = json.dumps(self.follower.to_json())
        self.follower.close()
        self.follower = self._follow()
        self.follower.restore(json.loads(saved))

    def step(self):
        blocks = self.follower.poll()
        for rows in blocks or ():
            self.read += map(int, rows.columns["n"])
            self.bad += rows.rejects.count
        return blocks is not None

    def poll(self):
        assert any(not self.step() for _ in range(10_000)), "it never catches up"

    def check(self, bad=0):
        self.poll()
        assert (self.read, self.bad) == (list(range(self.written)), bad)


@pytest.fixture
def scene():
    made = Scene()
    made.rows()
    made.check()
    yield made
    made.follower.close()


@settings(max_examples=250)
@given(
    st.lists(
        st.sampled_from(["rows", "rename", "copy_and_truncate", "compress", "restart", "step", "poll"]), max_size=20
    )
)
def test_each_row_is_read_once_and_in_order(events):
    with tempfile.TemporaryDirectory() as folder:
        scene = Scene(folder, block_bytes=10)
        for event in [*events, "rows"]:
            getattr(scene, event)()
        scene.check()
        scene.follower.close()


def test_a_half_written_line_waits_for_its_end(scene):
    scene.put("3,")
    scene.check()
    scene.restart()
    scene.put('"two\n')
    scene.check()
    scene.put('lines"\n')
    scene.written += 1
    scene.check()


def test_a_stray_quote_does_not_hold_up_the_rows_below(scene):
    scene.put('99,"oops\n')
    scene.rows()
    scene.check(bad=1)


def test_truncation_is_seen_even_if_the_file_has_grown_past_our_place(scene):
    scene.put("7")
    scene.poll()
    write(scene.path, HEADER)
    scene.rows(50)
    scene.check(bad=1)
    assert "truncated" in scene.warnings[0]


def test_a_writer_that_keeps_its_offset_leaves_zeros(scene):
    write(scene.path, b"\0" * scene.path.stat().st_size)
    scene.rows()
    scene.check()


def test_the_old_file_is_read_until_the_new_one_has_data(scene):
    scene.path.rename("old")
    scene.check()
    scene.path.touch()
    scene.check()
    scene.rows(path="old")
    scene.rows()
    scene.check()


def test_a_new_file_with_the_same_rows_is_new(scene):
    scene.path.rename("app.log.1")
    shutil.copy("app.log.1", scene.path)
    scene.poll()
    assert scene.read == [0, 1, 2, 0, 1, 2]


def test_a_longer_copy_put_in_its_place_is_the_same_log(scene):
    shutil.copy(scene.path, "next")
    scene.rows(path="next")
    os.replace("next", scene.path)
    scene.check()


def test_the_next_file_may_have_another_layout(scene):
    scene.path.unlink()
    write(scene.path, "Export\nnote;N\nx;3\n")
    scene.written += 1
    scene.check()
