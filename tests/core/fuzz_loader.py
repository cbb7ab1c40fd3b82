"""Feeds the loader mutated files under a memory cap: `python -m tests.core.fuzz_loader CASES [SEED]`.

Each must be refused with a `FormatError`, or give an accumulator that works. Kernels check their bounds.
"""

import contextlib
import copy
import faulthandler
import io
import json
import os
import random
import resource
import sys
import warnings

os.environ["NUMBA_BOUNDSCHECK"] = "1"

import numpy as np

import streammetrics as sm
from tests.core.format_1.write import CASES, FOLDER, feed

NUMBERS = [0, 1, -1, 2, 63, 64, 1025, 2**20, 2**24, 2**31, 2**53, 2**62, -(2**63), 0.5, -0.5, 1e100, 1e300]
ODD_VALUES = [*NUMBERS, 10**30, None, True, "", "a", "nan", [], [[]], [0, 0], {}, {"microseconds": 1}]


def mutate_header(node, rng):
    key = rng.choice(list(node)) if isinstance(node, dict) else rng.randrange(len(node))
    if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85:
        mutate_header(node[key], rng)
    elif rng.random() < 0.15:
        del node[key]
    else:
        node[key] = copy.deepcopy(rng.choice(ODD_VALUES))


def mutate_array(array, rng):
    if array.size and rng.random() < 0.75:
        array, value = array.copy(), rng.choice([*NUMBERS, np.nan, np.inf, -np.inf])
        with np.errstate(invalid="ignore"):
            array.flat[rng.randrange(array.size)] = np.array(value).astype(array.dtype)
        return array
    return rng.choice([array[1:], array[..., 1:], array.T, array[None], array[::-1], array.astype(bool), array.sum()])


def mutated(data, rng):
    if rng.random() < 0.1:
        at = rng.randrange(len(data))
        return data[:at] + rng.randbytes(rng.randrange(4)) + data[at + rng.randrange(4) :]
    with np.load(io.BytesIO(data)) as archive:
        members = dict(archive)
    header = json.loads(members.pop("header").tobytes())
    if rng.random() < 0.5:
        mutate_header(header.get("settings") if rng.random() < 0.5 else header, rng)
    else:
        name = rng.choice(list(members))
        members[name] = mutate_array(members[name], rng)
    np.savez(buffer := io.BytesIO(), header=np.frombuffer(json.dumps(header).encode(), np.uint8), **members)
    return buffer.getvalue()


def use(m, name):
    str(m.compute()), str(m.compute_groups())
    assert sm.from_bytes(m.to_bytes()).compute().count == m.compute().count
    with contextlib.suppress(sm.MergeError):
        m.merge(m)
    with contextlib.suppress(sm.InputError):
        feed(m, name, 30)


def main(cases, seed=0):
    warnings.simplefilter("ignore")
    files = {name: (FOLDER / f"{name}.npz").read_bytes() for name in CASES}
    for name, data in files.items():
        use(sm.from_bytes(data), name)
    with open("/proc/self/statm") as status:
        cap = int(status.read().split()[0]) * resource.getpagesize() + (1 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    outcomes = {"loaded": 0, "refused": 0}
    for case in range(cases):
        rng = random.Random(f"{seed} {case}")
        name = rng.choice(list(files))
        faulthandler.dump_traceback_later(60, exit=True)
        try:
            m = sm.from_bytes(mutated(files[name], rng))
        except sm.FormatError:
            outcomes["refused"] += 1
        else:
            use(m, name)
            outcomes["loaded"] += 1
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
