"""A bundle's generated code is called as its manifest says, and its probes catch a manifest that is wrong."""

import dataclasses
import logging
from itertools import combinations

import numpy as np
import pytest
from msgspec.structs import replace

from graformer_deploy import CheckError, Lifter, UnavailableError
from graformer_deploy.bundle.directory import npy_bytes, read_bundle
from graformer_deploy.export.lift_probes import stored_probes
from graformer_deploy.kernels.cpu.link import machine_code
from graformer_deploy.kernels.cpu.processors import PROCESSORS
from graformer_deploy.kernels.lift import cpu
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.skeleton import BODY20, H36M17, parse_skeleton
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs
from graformer_deploy.runtime.frontends import open_frontend
from graformer_deploy.runtime.runner import worth_running
from graformer_deploy.system.processor import runnable_instructions

OUTPUTS = ["inputs", "extent", "fault", "poses", "roots", "misfit", "seen", "valid", "overflowed", "located"]
OUTPUTS += ["smoothed_poses", "smoothed_roots", "smoothed_valid"]


@pytest.fixture(scope="module")
def held(bundle):
    return read_bundle(bundle)


def code_for_here(bundle):
    with_code = [artifact for artifact in bundle.manifest.lift_artifacts if artifact.code]
    return next(artifact for artifact in with_code if artifact.code.instructions in runnable_instructions())


def opened(bundle):
    return open_frontend(bundle, code_for_here(bundle))


def changed(bundle, files=(), **fields):
    return dataclasses.replace(bundle, manifest=replace(bundle.manifest, **fields), files=bundle.files | dict(files))


def with_entry(bundle, name, **fields):
    entry_points = bundle.manifest.entry_points
    return changed(bundle, entry_points=entry_points | {name: replace(entry_points[name], **fields)})


def swapped(listed, first, second):
    names, listed = [each.name for each in listed], list(listed)
    a, b = names.index(first), names.index(second)
    listed[a], listed[b] = listed[b], listed[a]
    return listed


def generated_anew(bundle, frontend):
    """The bundle with the code and probes that this front end gets now."""
    artifact, (module, entry_points) = code_for_here(bundle), cpu.lift_module(frontend)
    code, entries = machine_code(module, PROCESSORS[artifact.code.instructions])
    probes, table = stored_probes(frontend, synthetic_inputs(frontend, 48))
    return changed(
        bundle,
        {artifact.file: code, probes.file: table},
        lift_artifacts=[replace(artifact, code=replace(artifact.code, entries=entries, code_bytes=len(code)))],
        entry_points=bundle.manifest.entry_points | entry_points,
        lift_probes=probes,
        skeleton=frontend.skeleton,
        layouts={name: matrix.tolist() for name, matrix in frontend.layouts.items()},
    )


def test_any_two_sections_of_the_workspace_swapped_are_caught(held):
    sections = held.manifest.entry_points["prepare"].workspace
    for first, second in combinations(sections, 2):
        with pytest.raises(CheckError, match=r"wrong \w+ on its probes|overflowed"):
            opened(with_entry(held, "prepare", workspace=swapped(sections, first.name, second.name)))


@pytest.mark.parametrize(
    ("entry", "first", "second"), [("smooth", "min_cutoff_hz", "beta"), ("smooth", "time_s", "height_m")]
)
def test_swapped_arguments_are_caught(held, entry, first, second):
    arguments = swapped(held.manifest.entry_points[entry].arguments, first, second)
    with pytest.raises(CheckError, match="on its probes"):
        opened(with_entry(held, entry, arguments=arguments))


@pytest.mark.parametrize("name", OUTPUTS)
def test_each_output_is_probed(held, name):
    columns = {column: values.copy() for column, values in held.lift_probes.items()}
    assert np.isfinite(columns[name][0, -1])
    columns[name][0, -1] += 0.1
    with pytest.raises(CheckError, match=f"wrong {name} on"):
        opened(changed(held, {"probe_lift.npy": npy_bytes(np.hstack(list(columns.values())))}))


def test_the_probes_hold_both_answers_to_each_question(held):
    for name in ("valid", "seen", "smoothed_valid"):
        assert set(np.unique(held.lift_probes[name])) == {0, 1}
    assert set(np.unique(held.lift_probes["fault"])) == {0, 1, 2}


def test_code_that_fails_its_probes_gives_way_to_numpy(held, caplog):
    sections = swapped(held.manifest.entry_points["prepare"].workspace, "roots", "misfit")
    wrong, (inputs, _) = with_entry(held, "prepare", workspace=sections), held.probes
    with caplog.at_level(logging.WARNING):
        lifters = [Lifter(each, worth_running(each, "fused-cpu")[0]) for each in (wrong, held)]
    assert caplog.text.count("wrong roots on its probes") == 1
    roots = [lifter.lift_in_full(100 * inputs[:1] + 500, "body16", (1000, 1000)).roots for lifter in lifters]
    np.testing.assert_allclose(*roots, atol=5e-3, equal_nan=False)


def test_a_generator_that_orders_everything_otherwise_needs_no_other_loader(held, monkeypatch):
    sections = cpu._sections
    monkeypatch.setattr(cpu, "_sections", lambda *given: sections(*given)[::-1])
    monkeypatch.setattr(
        cpu, "_ARGUMENTS", {name: dict(reversed(each.items())) for name, each in cpu._ARGUMENTS.items()}
    )
    other = generated_anew(held, held.frontend)
    assert other.manifest.entry_points["finish"].arguments == held.manifest.entry_points["finish"].arguments[::-1]
    opened(other)


@pytest.mark.parametrize(
    ("skeleton", "normalisation"),
    [
        (BODY20, Normalisation("person", 1.0, two_conventions=True)),
        (H36M17, Normalisation("image", 0.2)),
        (parse_skeleton("0-1"), Normalisation("image", 0.2)),
        (parse_skeleton(",".join(f"{joint // 2}-{joint + 1}" for joint in range(65))), Normalisation("person", 1.0)),
    ],
    ids=["body20", "official", "2 joints", "66 joints"],
)
def test_other_models_code_passes_its_probes(held, skeleton, normalisation):
    other = generated_anew(held, Frontend.of(skeleton, normalisation))
    assert other.manifest.lift_probes.rows >= 24
    opened(other)


@pytest.mark.parametrize("entry", ["prepare", "smooth", "network"])
def test_a_later_releases_entry_point_is_refused_and_never_guessed_at(held, entry):
    arguments = held.manifest.entry_points[entry].arguments
    for fields in ({"version": 2}, {"arguments": [*arguments, ("roll_deg", "f64")]}):
        later = with_entry(held, entry, **fields)
        with pytest.raises(UnavailableError, match="upgrade gfdeploy"):
            Lifter(later, worth_running(later, "fused-cpu")[0]) if entry == "network" else opened(later)
