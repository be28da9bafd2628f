"""JSON and JSON Lines as Python's lists and dicts. In a large file, the points become arrays as the parser goes."""

import codecs
import json
import re
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec

from graformer_deploy.errors import InputError
from graformer_deploy.formats.readers.trees.poses import as_array
from graformer_deploy.formats.readers.vocabulary import is_score, leads_to_points

_LARGE_BYTES = 2**20
_BLOCK = 512  # records. As Python's floats, numbers take eight times the memory, and getting that is most of the time
_SPACE = re.compile(r"\s*")


class Lines(list):
    """Documents that follow one another, as in JSON Lines. They are never the people of one picture."""


def parse_json(content: bytes, name: str) -> Any:
    """One document, or the documents that follow one another. `name` says in an error whose it is."""
    content = content.removeprefix(codecs.BOM_UTF8)
    for decode in (_decode, _decode_lines):
        with suppress(msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            return decode(content)
    return _decode_leniently(content, name)


def _decode(content: bytes | msgspec.Raw) -> Any:
    if len(content) < _LARGE_BYTES:
        return msgspec.json.decode(content)
    parts = msgspec.json.decode(content, type=list[msgspec.Raw] | dict[str, msgspec.Raw] | str)
    if isinstance(parts, dict):
        return dict(zip(parts, _decode_each(list(parts.values())), strict=True))
    return _decode_each(parts) if isinstance(parts, list) else parts


def _decode_lines(content: bytes) -> list[Any]:
    return Lines(_decode_each([line for line in content.splitlines() if line.strip()]))


def _decode_each(parts: list[Any]) -> list[Any]:
    nodes: list[Any] = []
    for start in range(0, len(parts), _BLOCK):
        texts = parts[start : start + _BLOCK]
        block = list(map(_decode if max(map(len, texts)) >= _LARGE_BYTES else msgspec.json.decode, texts))
        _compact(block)
        nodes += block
    return nodes


def _compact(nodes: list[Any]) -> None:
    """In these nodes and all below them, replace even lists of points or scores by the rows of one array."""
    records = [node for node in nodes if type(node) is dict]
    if len(records) < len(nodes):
        lists_of_records = (node for node in nodes if type(node) is list and node and type(node[0]) is dict)
        _compact(list(chain.from_iterable(lists_of_records)))
    for key, example in records[0].items() if records else ():
        if type(example) is not list:
            continue
        holders = [record for record in records if type(record.get(key)) is list and record[key]]
        values = [record[key] for record in holders]
        if values and type(values[0][0]) is dict:
            _compact(values)
        elif values and (leads_to_points(key) or is_score(key)):
            with suppress(InputError):  # uneven lists stay as they are
                for record, row in zip(holders, as_array(values), strict=True):
                    record[key] = row


def _compacted(record: dict[str, Any]) -> dict[str, Any]:
    _compact([record])
    return record


def _decode_leniently(content: bytes, name: str) -> Any:
    """The standard library is slower, but takes the NaN that Python writes, and says where a fault is."""
    text = content.decode(json.detect_encoding(content), "replace")
    decoder = json.JSONDecoder(object_hook=_compacted if len(content) >= _LARGE_BYTES else None)
    documents, place = [], 0
    try:
        while (place := _SPACE.match(text, place).end()) < len(text):  # type: ignore[union-attr]
            document, place = decoder.raw_decode(text, place)
            documents.append(document)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}") from None
    return documents[0] if len(documents) == 1 else Lines(documents)
