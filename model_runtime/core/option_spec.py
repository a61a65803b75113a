"""The declaration of an option, and the functions that read declarations from a dataclass."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, get_args, get_type_hints

from model_runtime.core.errors import InvalidOptionError

ValueType = Literal["bool", "int", "float", "str", "directory", "bands", "extent"]


@dataclass(frozen=True)
class Option:
    """The `Annotated` metadata of one field of an `OptionGroup`.

    Attributes:
        value_type: Selects the command's parser and the Processing parameter's class.
        label: The Processing parameter's label.
        help: One plain-text sentence or more, for `--help`, Processing and the docs. A
            boolean's is in the imperative, since a `--no-` flag prefixes it with "Do not".
        metavar: The value's placeholder in `--help`.
        minimum: The inclusive lower bound of a number.
        maximum: The inclusive upper bound of a number.
        choices: The label of each allowed value. Processing stores indexes, so only append.
        parameter: The Processing parameter's name, if it is not the field's name in upper case.
        in_processing: Whether a Processing parameter is generated.
        is_advanced: Whether Processing lists the parameter under Advanced.
        in_fingerprint: Whether a resumed run must have the stored run's value.
        docs_link: A Markdown link that follows `help` in the docs.
    """

    value_type: ValueType
    label: str
    help: str
    metavar: str | tuple[str, ...] | None = None
    minimum: float | None = None
    maximum: float | None = None
    choices: Mapping[str, str] | None = None
    parameter: str | None = None
    in_processing: bool = True
    is_advanced: bool = True
    in_fingerprint: bool = True
    docs_link: str | None = None

    def format_range(self) -> str:
        """Return the allowed values as a phrase, or "" if there is no constraint."""
        if self.choices:
            return f"one of {', '.join(self.choices)}"
        if self.minimum is None:
            return "" if self.maximum is None else f"{self.maximum} or less"
        if self.maximum is None:
            return f"{self.minimum} or more"
        return f"from {self.minimum} to {self.maximum}"

    def is_allowed(self, value: Any) -> bool:
        """Return whether `value` meets the constraints. NaN is outside every range."""
        return (
            (self.choices is None or value in self.choices)
            and (self.minimum is None or value >= self.minimum)
            and (self.maximum is None or value <= self.maximum)
        )


@dataclass(frozen=True)
class OptionField:
    """An option with the name, type annotation and default of its dataclass field."""

    name: str
    annotation: Any
    default: Any
    option: Option

    @property
    def flag(self) -> str:
        """The command's flag. A boolean that defaults to true has a `--no-` flag."""
        prefix = "--no-" if self.default is True else "--"
        return prefix + self.name.replace("_", "-")

    @property
    def parameter(self) -> str:
        """The Processing parameter's name."""
        return self.option.parameter or self.name.upper()

    def get_metavars(self) -> tuple[str, ...]:
        """Return one placeholder for each value that follows the flag."""
        if self.option.choices:
            return ("|".join(self.option.choices),)
        if self.option.value_type == "bool":
            return ()
        metavar = self.option.metavar or self.name.upper()
        return (metavar,) if isinstance(metavar, str) else metavar

    def format_flag_help(self) -> str:
        """Return the flag's help text, with the range and the default if there are any."""
        text = self.option.help
        if self.default is True:
            return f"Do not {text[0].lower()}{text[1:]}"
        sentences = [text]
        if self.option.maximum is not None:
            sentences.append(f"The value is {self.option.format_range()}.")
        if self.default is not None and self.option.value_type != "bool":
            sentences.append(f"The default is {self.default}.")
        return " ".join(sentences)


@dataclass(frozen=True)
class OptionGroup:
    """The base of dataclasses whose fields are all `Annotated[type, Option(...)]`.

    Raises:
        InvalidOptionError: A value is outside its declared range or choices.
    """

    def __post_init__(self) -> None:
        for field in self.list_options():
            value = getattr(self, field.name)
            if value is not None and not field.option.is_allowed(value):
                raise InvalidOptionError(
                    f"{field.name} must be {field.option.format_range()}, but is {value}."
                )

    @classmethod
    def list_options(cls) -> list[OptionField]:
        """Return the group's options in declaration order."""
        hints = get_type_hints(cls, include_extras=True)
        options = []
        for field in fields(cls):
            annotation, option = get_args(hints[field.name])
            options.append(OptionField(field.name, annotation, field.default, option))
        return options

    @classmethod
    def select_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the items of `values` that are options of this group."""
        return {field.name: values[field.name] for field in fields(cls) if field.name in values}

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Create the group from its own items of `values`, and ignore the other items."""
        return cls(**cls.select_values(values))
