"""What the user's cache keeps, and what it drops."""

import os
import time

import pytest
from helpers import TINY

from graformer_deploy import Lifter
from graformer_deploy.system import cache_entries
from graformer_deploy.system.cache_entries import read_entry, write_entry

DAY_S = 86_400


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GFDEPLOY_CACHE", str(tmp_path))
    return tmp_path


def plant(path, days_idle, size=10):
    """A file, or for a bundle a folder that holds one."""
    file = path / "model.onnx" if path.parent.name == "bundles" else path
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as content:
        content.truncate(size)
    make_idle(path, days_idle)
    return path


def make_idle(path, days):
    os.utime(path, (time.time() - days * DAY_S,) * 2)


def test_the_least_recently_used_go_until_the_rest_fit_in_256_mb(cache):
    places = ["bundles/" + "a" * 24, "engines/" + "b" * 64, "bundles/" + "c" * 24, "kernels/" + "d" * 64]
    entries = [plant(cache / place, days, 100_000_000) for days, place in enumerate(places, 1)]
    write_entry(cache / "engines" / ("e" * 64), b"new")
    assert [entry.exists() for entry in entries] == [True, True, False, False]


def test_compiling_drops_what_has_been_idle_for_30_days_and_nothing_of_the_users(cache):
    recent, idle = plant(cache / "bundles" / ("a" * 24), 29), plant(cache / "bundles" / ("b" * 24), 31)
    users = [plant(cache / "bundles" / "my-model", 400), plant(cache / ("c" * 64), 400)]
    Lifter.load(TINY, "onnxruntime")
    assert not idle.exists()
    assert all(path.exists() for path in [recent, *users])


def test_using_an_entry_keeps_it(cache):
    Lifter.load(TINY, "onnxruntime")
    (bundle,), engine = (cache / "bundles").iterdir(), cache / "engines" / ("a" * 64)
    write_entry(engine, b"plan")
    for entry in (bundle, engine):
        make_idle(entry, 31)
    Lifter.load(TINY, "onnxruntime")
    assert read_entry(engine) == b"plan"
    write_entry(cache / "engines" / ("b" * 64), b"another")
    assert bundle.exists()
    assert engine.exists()


def test_an_entry_larger_than_the_whole_cache_is_not_made_again_each_time(cache, monkeypatch):
    monkeypatch.setattr(cache_entries, "MAX_CACHE_BYTES", 10)
    write_entry(path := cache / "engines" / ("a" * 64), b"a long plan")
    assert read_entry(path) == b"a long plan"


def test_a_damaged_entry_is_never_read(cache):
    write_entry(path := cache / "engines" / ("a" * 64), b"plan")
    path.write_bytes(path.read_bytes()[:-1])
    assert read_entry(path) is None
    assert read_entry(path.with_name("missing")) is None
