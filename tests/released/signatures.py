"""The signatures of the detector library's public classes and functions, as JSON values."""

import enum
import inspect

from monitor import detectors


def describe_parameters(name):
    """Return the kind and the default's repr (None if required) of each parameter of `detectors.<name>`."""
    member = getattr(detectors, name)
    if isinstance(member, enum.EnumType):
        return {}
    return {
        parameter.name: {
            "kind": parameter.kind.name,
            "default": None if parameter.default is parameter.empty else repr(parameter.default),
        }
        for parameter in inspect.signature(member).parameters.values()
    }
