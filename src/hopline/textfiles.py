"""Reads the small text files that an operator writes."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from hopline.errors import SetupError

MAX_BYTES = 1 << 20

# Windows PowerShell saves text with one of these marks.
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read_text(file: Path) -> str:
    """With line ends as a browser reads them, whichever the file has."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise SetupError(f"{file} is larger than 1 MB")
        text = content.decode("utf-16" if content[:2] in _UTF_16 else "utf-8-sig")
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    # UTF-16 without its mark passes for UTF-8 with zeros in it.
    if "\0" in text:
        raise SetupError(f"{file} is not UTF-8; save it in that encoding")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{file} is not valid TOML: {error}") from None
