"""What holds in every table of the config file: how text, paths and the places of secrets are read."""

import re
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationInfo, field_validator, model_validator

from onceward_infra.private_keys import looks_like_a_key
from onceward_schemas.policy import Section

_LOOKS_LIKE_A_SECRET = re.compile(r"(?=.*\d)[A-Za-z0-9+=-]{30,}")


class Table(Section):
    """A secret `x` is named by `x_env` or `x_file`. The validation's context is the folder of the config."""

    @field_validator("*", mode="before")
    @classmethod
    def _read_value(cls, value: object, info: ValidationInfo) -> object:
        key = str(info.field_name)
        if key.endswith(("_env", "_file")) and not key.startswith("ssl_"):
            _check_place_of_a_secret(key, str(value).strip())
        if key.endswith("_file"):
            return read_path(value, info.context)
        if isinstance(value, bool) and cls.model_fields[key].annotation is not bool:
            raise ValueError("cannot be true or false")
        return [_trimmed(item) for item in value] if isinstance(value, list) else _trimmed(value)

    @model_validator(mode="after")
    def _has_one_place_for_each_secret(self) -> Self:
        for key in sorted(self.model_fields_set):
            if key.endswith("_env") and (file := key.replace("_env", "_file")) in self.model_fields_set:
                raise ValueError(f"{key} and {file} are both set. Keep one")
        return self

    def names(self, secret: str) -> bool:
        return bool(getattr(self, f"{secret}_env") or getattr(self, f"{secret}_file"))


def _check_place_of_a_secret(key: str, text: str) -> None:
    is_variable = key.endswith("_env")
    if _LOOKS_LIKE_A_SECRET.fullmatch(text) or looks_like_a_key(text):
        what = "an environment variable" if is_variable else "a file"
        raise ValueError(f"seems to hold the secret itself. It must be the name of {what} that does")
    if is_variable and not re.fullmatch(r"[A-Za-z_]\w*", text):
        raise ValueError('must be the name of an environment variable, such as "MAIN_KEY", with no $')


def read_path(value: object, folder: Any) -> Path:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise ValueError("must be a path in quotes")
    try:
        return Path(folder, Path(value.strip()).expanduser())
    except RuntimeError:
        raise ValueError("starts with the home folder of an unknown user") from None


def _trimmed(value: object) -> object:
    if isinstance(value, str) and not value.strip():
        raise ValueError("must not be blank")
    return value.strip() if isinstance(value, str) else value
