"""Creates the command's flags from the option declarations."""

from argparse import _ActionsContainer
from collections.abc import Callable

from model_runtime.core.option_spec import OptionField, OptionGroup


def parse_bands(text: str) -> tuple[int, ...]:
    """Parse comma-separated band numbers."""
    return tuple(int(band) for band in text.split(","))


_PARSERS: dict[str, Callable[[str], object]] = {
    "int": int,
    "float": float,
    "extent": float,
    "bands": parse_bands,
}


def add_flags(parser: _ActionsContainer, group: type[OptionGroup], *names: str) -> None:
    """Add a flag for each option of `group`, or only for those in `names`."""
    for field in group.list_options():
        if not names or field.name in names:
            _add_flag(parser, field)


def _add_flag(parser: _ActionsContainer, field: OptionField) -> None:
    # argparse expands format specifiers in help texts.
    help_text = field.format_flag_help().replace("%", "%%")
    if field.option.value_type == "bool":
        action = "store_false" if field.default else "store_true"
        parser.add_argument(field.flag, dest=field.name, action=action, help=help_text)
        return
    metavars = field.get_metavars()
    parser.add_argument(
        field.flag,
        type=_PARSERS.get(field.option.value_type, str),
        default=field.default,
        choices=field.option.choices,
        nargs=len(metavars) if len(metavars) > 1 else None,
        metavar=metavars if len(metavars) > 1 else metavars[0],
        help=help_text,
    )
