"""Scans each job's table with pyiceberg, and writes one JSON array a row."""

import json
import sys
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
from pyiceberg.table import StaticTable


def plain(kind: pa.DataType) -> pa.DataType:
    """Returns a type whose every value both Python and JSON can hold."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(plain(kind.value_type))
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return pa.int64()
    if pa.types.is_date(kind):
        return pa.int32()
    if pa.types.is_floating(kind):
        return pa.string()
    return kind


def text(value: Decimal | UUID | bytes) -> str:
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, UUID):
        return str(value)
    return value.hex()


encoder = json.JSONEncoder(default=text)
for job in json.loads(sys.argv[1]):
    table = StaticTable.from_metadata(job["dir"]).scan().to_arrow()
    with open(job["output"], "w", encoding="utf-8") as output:
        for batch in table.select(job["columns"]).to_batches(max_chunksize=10_000):
            columns = [column.cast(plain(column.type)).to_pylist() for column in batch.columns]
            output.writelines(encoder.encode(row) + "\n" for row in zip(*columns))
