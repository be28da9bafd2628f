"""Inferring a file's one `Schema`. Flags come first, then the file's own names, a known detector's row, and guesses.

A guess stands only where the evidence clearly beats every other reading. Otherwise the error names the flag.
"""

from graformer_deploy.formats.convert import Lift, cut
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.infer.axes import settle_axes
from graformer_deploy.formats.infer.detectors import settle_detector
from graformer_deploy.formats.infer.frames import settle_frames
from graformer_deploy.formats.infer.layout import settle_layout
from graformer_deploy.formats.infer.runs import settle_run
from graformer_deploy.formats.infer.sides import settle_sides
from graformer_deploy.formats.infer.size import check_size, settle_size
from graformer_deploy.formats.infer.trials import Trials
from graformer_deploy.formats.infer.values import settle_values
from graformer_deploy.formats.readers.rows import Rows
from graformer_deploy.formats.schema import Schema
from graformer_deploy.pose.skeleton import Skeleton


def infer(rows: Rows, hints: Hints, skeleton: Skeleton, lift: Lift | None = None) -> Schema:
    """
    Args:
        rows: The parsed file, or a stream's first lines.
        hints: What the user says about them.
        skeleton: The model's.
        lift: The model, if there is one to judge by: a wrong reading gives poses that fit their points worse.
    """
    schema = settle_detector(rows, Schema.of(hints, skeleton, rows.format))
    schema = settle_run(rows, schema)
    rows = cut(rows, schema)
    schema = settle_values(rows.sample(1000), schema)
    schema = settle_frames(rows, schema)
    trials = Trials(rows.sample(128), lift)
    for settle in (settle_size, settle_layout, settle_axes, check_size, settle_sides):
        schema = settle(trials, schema)
    return schema
