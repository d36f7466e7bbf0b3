"""The .proto files, as protoc reads them."""

import functools
import tempfile
from pathlib import Path

import pytest

from compat.release import ROOT, output

pytest.importorskip("google.protobuf")

from google.protobuf import descriptor_pb2, message_factory

Field = descriptor_pb2.FieldDescriptorProto


@functools.cache
def files():
    sources = sorted([*ROOT.glob("proto/*.proto"), *ROOT.glob("daemon/**/*.proto")])
    with tempfile.NamedTemporaryFile() as out:
        output("protoc-c", f"-I{ROOT}", f"--descriptor_set_out={out.name}", *sources)
        return descriptor_pb2.FileDescriptorSet.FromString(Path(out.name).read_bytes()).file


@functools.cache
def classes():
    """By full name, such as gpudx.v1.Request."""
    return message_factory.GetMessages(files())


def describe(field, message, package):
    """NUMBER:[ONEOF.]NAME:TYPE, with [] after a repeated one."""
    scalar = Field.Type.Name(field.type).removeprefix("TYPE_").lower()
    kind = field.type_name.removeprefix(f".{package}.") or scalar
    in_oneof = field.HasField("oneof_index")
    oneof = f"{message.oneof_decl[field.oneof_index].name}." if in_oneof else ""
    return (
        f"{field.number}:{oneof}{field.name}:{kind}{'[]' * (field.label == Field.LABEL_REPEATED)}"
    )


def walk(scope, messages, enums, package):
    for enum in enums:
        yield from ((f"{scope}.{enum.name}", f"{v.number}:{v.name}") for v in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        yield name, "message"
        yield from ((name, describe(field, message, package)) for field in message.field)
        yield from walk(name, message.nested_type, message.enum_type, package)


def listing():
    for file in files():
        yield file.package, file.syntax
        yield from walk(file.package, file.message_type, file.enum_type, file.package)
