"""Reads the config file. Each fault is one line that names its key, and never its value, which could be a secret."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from onceward_infra.config.messages import explain
from onceward_infra.config.tables import ConfigFile
from onceward_infra.errors import Refusal
from onceward_infra.settings import Settings


def load_settings(path: Path) -> Settings:
    try:
        file = ConfigFile.model_validate(_read(path), context=path.absolute().parent)
    except ValidationError as invalid:
        raise Refusal(f"{path}: {explain(invalid)}") from None
    return Settings.model_validate(file.model_dump(exclude_unset=True))


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise Refusal(f"There is no config at {path}. Run `onceward init`, or pass --config FILE.") from None
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Refusal(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise Refusal(f"{path} is not valid TOML: {error}.") from None
    except (ValueError, RecursionError):
        raise Refusal(f"{path} has a number that is too long, or a value that is nested too deep.") from None
