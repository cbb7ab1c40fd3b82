"""Stores written in layout 1 open whole, and go on working, in every later release."""

import contextlib
import json
import shutil
import sqlite3
import uuid

import numpy as np
import pytest
from sklearn import metrics as reference

import streammetrics as sm
from streammetrics._serving.join import LABEL, PREDICTION, Limits
from streammetrics._serving.memory import MemoryJoin
from streammetrics._serving.reading import StoreReader
from tests.serving.layout_1.write import FOLDER, FOREVER, NOON, TEMPLATES, TOKEN, load_redis


@pytest.fixture
def old_store(store, request):
    if "://" in store:
        load_redis(request.getfixturevalue("empty_redis").client, json.loads((FOLDER / "redis.json").read_text()))
    else:
        shutil.copy(FOLDER / "store.sqlite", store)
    return store


@pytest.fixture
def resume(old_store, share):
    return lambda name, **options: share(TEMPLATES[name], old_store, name, join_ttl=FOREVER, **options)


def test_every_name_reads_without_a_template(old_store):
    reader = StoreReader(old_store)
    stored = {name: reader.read(name) for name in reader.names()}
    assert {name: (pooled.compute().count, *status.values()) for name, (pooled, status) in stored.items()} == {
        "fraud": (5, 1, 73, 0, 1),
        "images": (0, 0, 1, 0, 0),
        "prices": (0, 0, 2, 0, 0),
        "topics": (1, 0, 2, 0, 0),
    }
    groups = stored["fraud"].accumulator.compute_groups()
    assert {key: result.count for key, result in groups.items()} == {"eu": 2, ("us", 1): 1, 7: 1, "__other__": 1}


def test_every_waiting_entry_finds_its_other_half(resume):
    fraud, numbers = resume("fraud"), np.arange(70)
    fraud.record_label(numbers, numbers % 2)  # 0 has matched already
    fraud.record_label([uuid.UUID(TOKEN), "é", 2**70], [1, 0, 1])
    fraud.record_prediction("label first", 0.3, group=7)
    assert fraud.join_status() == {"matched": 74, "pending": 0, "expired": 0, "duplicate": 2}
    truth, scores = [1, 0, 0, 1, *numbers % 2, 1, 0, 1, 1], [0.9, 0.6, 0.1, 0.2, *numbers / 100, 0.75, 0.5, 0.25, 0.3]
    assert fraud.compute()["roc_auc"] == pytest.approx(reference.roc_auc_score(truth, scores))
    assert fraud.compute()["log_loss"] == pytest.approx(reference.log_loss(truth, scores))
    assert {key: r.count for key, r in fraud.compute_groups().items()} == {"eu": 71, ("us", 1): 4, 7: 2, "__other__": 1}


def test_waiting_entries_keep_their_order_of_arrival(resume):
    fraud = resume("fraud", max_pending=4)
    fraud.record_prediction("new", 0.5)
    assert fraud.join_status().expired == 70
    fraud.record_label(["é", 2**70, "new"], [1, 1, 1])
    assert fraud.join_status() == {"matched": 4, "pending": 1, "expired": 70, "duplicate": 1}


def test_every_kind_of_payload_keeps_its_values(resume):
    topics, images, prices = map(resume, ("topics", "images", "prices"))
    topics.record_label("a", "emu")
    topics.record_prediction("b", "dog", time=NOON)
    assert [(start.timestamp(), pane.count, pane["accuracy"]) for start, pane in topics.history()] == [
        ((NOON - 600) // 60 * 60, 1, 1),
        (NOON // 60 * 60, 2, 0),
    ]
    assert topics.compute_groups()["zoo"].count == 1
    images.record_label("a", 1)
    assert images.compute()["log_loss"] == pytest.approx(np.log(4))
    prices.record_label("a", [1.0, 1.0])
    prices.record_prediction("b", [11.0, 22.0])
    assert prices.compute()["mae"] == pytest.approx((0.5 + 3 + 1 + 2) / 4)


def test_a_newer_layout_is_refused(old_store, request):
    if "://" in old_store:
        request.getfixturevalue("empty_redis").client.hset("streammetrics:{fraud}:metric", "layout", 3)
    else:
        with contextlib.closing(sqlite3.connect(old_store)) as db:
            db.execute("PRAGMA user_version = 3")
    with pytest.raises(sm.FormatError, match="newer release"):
        sm.Shared(TEMPLATES["fraud"], old_store, "fraud")
    with pytest.raises(sm.FormatError, match="newer release"):
        StoreReader(old_store).read("fraud")


def test_a_saved_join_resumes():
    late = MemoryJoin.from_bytes((FOLDER / "memory.json").read_bytes(), Limits(60, 10, 10))
    pairs = late.add([LABEL, LABEL, PREDICTION], ["a", 2, "c"], [1, 1, [0.75, "us"]], NOON + 59)
    assert pairs == ([[0.5, "eu"], [0.75, "us"]], [1, 1])
    assert late.status() == {"matched": 3, "pending": 0, "expired": 0, "duplicate": 1}
