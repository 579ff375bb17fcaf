"""The records that can hold a secret, as they are written and read: without it.

The reader redacts too, because a recording may come from a version that did not.
"""

import dataclasses

from tausample.recording import schema
from tausample.text import redaction


def header(original: schema.Header) -> schema.Header:
    return dataclasses.replace(
        original,
        command=redaction.command(original.command),
        metadata=redaction.settings(original.metadata),
    )


def record(original: schema.Record) -> schema.Record:
    if not isinstance(original, schema.Process):
        return original
    return dataclasses.replace(
        original,
        command=redaction.command(original.command),
        environment=redaction.settings(original.environment),
        metadata=redaction.settings(original.metadata),
    )
