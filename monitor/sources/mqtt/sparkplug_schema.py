"""The Protocol Buffers message of a Sparkplug B payload, with only the fields that are read."""

from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

# The number and type of each field (Sparkplug 3.0, section 6.4.1). A type in a list is repeated.
_FIELDS_BY_MESSAGE: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Payload": {"timestamp": (1, "uint64"), "metrics": (2, ["Metric"]), "seq": (3, "uint64"), "uuid": (4, "string")},
    "Metric": {
        "name": (1, "string"),
        "alias": (2, "uint64"),
        "timestamp": (3, "uint64"),
        "datatype": (4, "uint32"),
        "is_transient": (6, "bool"),
        "is_null": (7, "bool"),
        "properties": (9, "PropertySet"),
        "int_value": (10, "uint32"),
        "long_value": (11, "uint64"),
        "float_value": (12, "float"),
        "double_value": (13, "double"),
        "boolean_value": (14, "bool"),
        "string_value": (15, "string"),
        "template_value": (18, "Template"),
    },
    "Template": {"metrics": (2, ["Metric"]), "is_definition": (5, "bool")},
    "PropertySet": {"keys": (1, ["string"]), "values": (2, ["PropertyValue"])},
    "PropertyValue": {"int_value": (3, "uint32"), "long_value": (4, "uint64"), "string_value": (8, "string")},
}


def _build_payload_class() -> Any:
    file = FileDescriptorProto(name="sparkplug_b.proto", syntax="proto2")
    for message_name, fields in _FIELDS_BY_MESSAGE.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared_type) in fields.items():
            type_name = declared_type[0] if isinstance(declared_type, list) else declared_type
            label = "LABEL_REPEATED" if isinstance(declared_type, list) else "LABEL_OPTIONAL"
            field = message.field.add(name=name, number=number, label=label)
            if type_name in _FIELDS_BY_MESSAGE:
                field.type, field.type_name = FieldDescriptorProto.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = FieldDescriptorProto.Type.Value(f"TYPE_{type_name.upper()}")
    pool = DescriptorPool()
    pool.Add(file)
    return GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _build_payload_class()
