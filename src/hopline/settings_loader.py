"""Loads the settings from flags, the environment and `hopline.toml`."""

import difflib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource

from hopline.core.environment import is_from_kubernetes, likely_setting
from hopline.core.errors import SetupError
from hopline.core.files import read_toml
from hopline.settings import PREFIX, Settings

CONFIG_VARIABLE = "HOPLINE_CONFIG"
_VARIABLE_NAMES = (*Settings.model_fields, "config")


def load_settings(**flags: object) -> Settings:
    """Return the settings from the flags, the environment and the file, in that priority.

    A flag that is None was not given. A bad value raises `SetupError`, which names its source.
    """
    file = Path(os.environ.get(CONFIG_VARIABLE) or "hopline.toml")
    from_file = _read_file(file)
    from_environment = {
        name: value
        for name, value in EnvSettingsSource(Settings)().items()
        if not is_from_kubernetes(name, value)
    }
    from_flags = {name: value for name, value in flags.items() if value is not None}
    origins = {
        **{name: f"{name} in {file}" for name in from_file},
        **{name: PREFIX + name.upper() for name in from_environment},
        **{name: "--" + name.replace("_", "-") for name in from_flags},
    }
    _refuse_misspelt_variables(given=origins)
    try:
        return Settings(**{**from_file, **from_environment, **from_flags})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        reason = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden":
            reason = "there is no such setting" + _suggestion(name)
        raise SetupError(f"{origins[name]}: {reason[0].lower()}{reason[1:]}") from None


def unknown_variables() -> list[str]:
    """Return the variables with Hopline's prefix that are neither settings nor Kubernetes's."""
    return sorted(
        variable
        for variable, value in os.environ.items()
        if value
        and variable.upper().startswith(PREFIX)
        and (name := _setting_name(variable)) not in _VARIABLE_NAMES
        and not is_from_kubernetes(name, value)
    )


def _refuse_misspelt_variables(given: Collection[str]) -> None:
    """Stop at a variable that was meant as a setting, whose default would silently apply."""
    for variable in unknown_variables():
        name, value = _setting_name(variable), os.environ[variable]
        if meant := likely_setting(name, value, _VARIABLE_NAMES, given):
            raise SetupError(
                f"{variable}: there is no such setting; did you mean {PREFIX}{meant.upper()}?"
            )


def _setting_name(variable: str) -> str:
    return variable[len(PREFIX) :].lower()


def _suggestion(name: str) -> str:
    matches = difflib.get_close_matches(name, Settings.model_fields, n=1)
    return f"; did you mean {matches[0]}?" if matches else ""


def _read_file(file: Path) -> dict[str, Any]:
    """Return the file's settings. It may be missing unless `HOPLINE_CONFIG` names it."""
    if not os.environ.get(CONFIG_VARIABLE) and not os.path.lexists(file):
        return {}
    table = read_toml(file)
    return {name.lower().removeprefix(PREFIX.lower()): value for name, value in table.items()}
