"""scikit-learn's parameter interface, without the second that importing scikit-learn takes."""

import inspect
from copy import deepcopy
from typing import Any, Self


class ParameterMixin:
    """For a class that assigns each constructor parameter to an attribute of the same name."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments. `deep` has no effect, since no parameter is an estimator."""
        return {name: getattr(self, name) for name in _get_constructor_parameters(type(self))}

    def set_params(self, **parameters: Any) -> Self:
        """Validate and change parameters. This discards the fitted state, which belongs to the previous values."""
        current_parameters = self.get_params()
        if unknown_names := sorted(parameters.keys() - current_parameters.keys()):
            raise ValueError(
                f"{type(self).__name__} has no parameter {unknown_names[0]!r}. It has: {', '.join(current_parameters)}"
            )
        if parameters:
            self.__dict__ = vars(type(self)(**current_parameters | parameters))
        return self

    def __sklearn_clone__(self) -> Self:
        return type(self)(**deepcopy(self.get_params()))

    def __sklearn_tags__(self) -> Any:
        """scikit-learn's `Pipeline` requires these of its last step."""
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False), input_tags=InputTags(allow_nan=True))

    def __repr__(self) -> str:
        """Return a constructor call with the required arguments, and those that differ from their defaults."""
        parameters = _get_constructor_parameters(type(self))
        if not all(hasattr(self, name) for name in parameters):
            return super().__repr__()
        arguments = self.get_params()
        required_arguments = {name: arguments[name] for name in parameters if _is_required(parameters[name])}
        defaults = type(self)(**required_arguments).get_params()  # a subclass may override those of the signatures
        items = [
            f"{name}={value!r}"
            for name, value in arguments.items()
            if name in required_arguments or repr(value) != repr(defaults[name])
        ]
        return f"{type(self).__name__}({', '.join(items)})"


def _get_constructor_parameters(cls: type) -> dict[str, inspect.Parameter]:
    """Return the named parameters. `**kwargs` stands for the optional parameters of the base class's constructor."""
    parameters: dict[str, inspect.Parameter] = {}
    for depth, constructor in enumerate(vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base)):
        declared = list(inspect.signature(constructor).parameters.values())[1:]
        for parameter in declared:
            is_named = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if is_named and not (depth and _is_required(parameter)):
                parameters.setdefault(parameter.name, parameter)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared):
            break
    return parameters


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty
