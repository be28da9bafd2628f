"""Naming the files that people try by mistake, from their first bytes."""

import re

from graformer_deploy.errors import InputError

_DETECT_FIRST = "run a 2D pose detector on it first, such as MediaPipe, YOLO or MMPose, and lift that detector's output"
_KINDS = [
    (rb".{4}(ftyp|moov|mdat)|RIFF.{4}AVI |\x1aE\xdf\xa3|\x00\x00\x01[\xba\xb3]|FLV\x01", f"a video; {_DETECT_FIRST}"),
    (rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF.{4}WEBP|II\*\x00|MM\x00\*|BM.{4}\x00{4}", f"a picture; {_DETECT_FIRST}"),
    (rb"\x1f\x8b", "compressed with gzip; unpack it first"),
    (rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar", "an archive; unpack it first"),
    (rb"PK.*(\[Content_Types\]|xl/|opendocument)|\xd0\xcf\x11\xe0", "a spreadsheet such as xlsx; save it as CSV"),
    (rb"PK.*data\.pkl", "a PyTorch file; save its points with numpy.save, or give a model as --model"),
    (rb"PK\x03\x04", "a zip archive; unpack it first"),
    (rb"\x89HDF", "an HDF5 file, such as SLEAP's .slp or DeepLabCut's .h5; export it from that program as CSV"),
    (rb"MATLAB \d", "a MATLAB file; save its points as CSV or with numpy.save"),
    (rb"PAR1|ARROW1", "a Parquet or Arrow table; save it as CSV"),
    (rb"SQLite format", "an SQLite database; export its table as CSV"),
    (rb"%PDF", "a PDF document"),
    (rb"version https://git-lfs", "a Git LFS pointer; fetch the file itself with `git lfs pull`"),
    (rb"\s*HIERARCHY\s", "BVH motion, which is 3D already; `gfdeploy train` reads it"),
    (rb"\s*<[?!a-zA-Z]", "XML or a web page; expected JSON, a table or NumPy arrays"),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text; save it as UTF-8"),
    (rb".{0,2000}\x00", "a binary file of an unknown kind; expected JSON, a table or NumPy arrays"),
]


def refuse_foreign(start: bytes) -> None:
    """Raise, saying what the file is and what to do, unless these first bytes may be those of JSON or a table."""
    for signature, kind in _KINDS:
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"it is {kind}")
