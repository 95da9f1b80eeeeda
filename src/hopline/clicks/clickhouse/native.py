"""Encodes clicks in ClickHouse's Native format, with their text still dictionary-encoded.

The client library takes one string for each row, which costs more than all the rest of an insert.
"""

import struct
from array import array
from collections.abc import Mapping, Sequence

from clickhouse_connect.driver.common import write_leb128

from hopline.clicks.models.batches import DictColumn

# Each is keyed by its name and type, such as `link_id Int64`. Those of text are a `DictColumn`.
EncodedColumns = Mapping[str, Sequence[int] | DictColumn[str]]

_TYPECODES = {"Int64": "q", "Int32": "i", "UInt32": "I", "UInt8": "B"}
_DICTIONARY_VERSION = 1
# The block brings a new dictionary of its own, and has indexes of 32 bits.
_DICTIONARY_FLAGS = 1 << 10 | 1 << 9 | 2


def native_block(columns: EncodedColumns) -> bytes:
    """Return the columns, which must all have the same length, as one block."""
    first = next(iter(columns.values()))
    block = bytearray()
    write_leb128(len(columns), block)
    write_leb128(len(first.indexes if isinstance(first, DictColumn) else first), block)
    # The parts of one value, such as a place's country and city, share their list of indexes.
    packed: dict[int, array[int]] = {}
    for key, column in columns.items():
        name, kind = key.split()
        if not isinstance(column, DictColumn):
            _write_texts([name, kind], block)
            block += array(_TYPECODES[kind], column)
            continue
        _write_texts([name, f"LowCardinality({kind})"], block)
        block += struct.pack("<3Q", _DICTIONARY_VERSION, _DICTIONARY_FLAGS, len(column.values))
        _write_texts(column.values, block)
        block += struct.pack("<Q", len(column.indexes))
        if id(column.indexes) not in packed:
            packed[id(column.indexes)] = array("I", column.indexes)
        block += packed[id(column.indexes)]
    return bytes(block)


def _write_texts(texts: Sequence[str], block: bytearray) -> None:
    for text in map(str.encode, texts):
        write_leb128(len(text), block)
        block += text
