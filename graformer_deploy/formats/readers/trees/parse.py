"""JSON and JSON Lines as Python's lists and dicts."""

import json
from typing import Any

import msgspec
import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.readers.points import MIN_FLAT

_MAX_FAST_BYTES = 2**28  # as Python's floats, numbers take five times their text


def parse_json(content: bytes, name: str) -> Any:
    """One document, or a list of the documents that follow one another. `name` says in an error whose it is."""
    if len(content) < _MAX_FAST_BYTES:
        for decode in (msgspec.json.decode, msgspec.json.Decoder().decode_lines):
            try:
                return decode(content)
            except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
                continue
    return _parse_leniently(content, name)


def _parse_leniently(content: bytes, name: str) -> Any:
    """The standard library is slower, but takes the NaN that Python writes, and says where a fault is."""
    text = content.decode(json.detect_encoding(content), "replace")
    decoder, documents, place = json.JSONDecoder(object_hook=_compact), [], 0
    try:
        while (place := json.decoder.WHITESPACE.match(text, place).end()) < len(text):  # type: ignore[attr-defined]
            document, place = decoder.raw_decode(text, place)
            documents.append(document)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}") from None
    return documents[0] if len(documents) == 1 else documents


def _compact(record: dict[str, Any]) -> dict[str, Any]:
    """A person's numbers become an array as the parser goes."""
    numbers = record.get("keypoints")
    if isinstance(numbers, list) and len(numbers) >= MIN_FLAT and set(map(type, numbers)) <= {int, float}:
        record["keypoints"] = np.array(numbers, np.float32)
    return record
