"""Draws short URLs as QR codes."""

import io
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import segno

Format = Literal["svg", "png"]

# A scale is the width in pixels of one square of the code.
DEFAULT_SCALE = 10
MAX_SCALE = 50

# The parameter by which an edge tells a scan from a tap on the link. It is in print, so it stays.
SCAN_PARAMETER = "hl_qr"


def scan_url(short_url: str) -> str:
    """Return a short URL with the mark that makes its visits count as scans."""
    return f"{short_url}?{SCAN_PARAMETER}=1"


def draw_qr(short_url: str, kind: Format, scale: int) -> bytes:
    """Return a QR code as an image file.

    It is black on white and has the standard's margin, so that it also scans on a dark page.
    """
    image = io.BytesIO()
    _encode(short_url).save(image, kind=kind, scale=scale, light="white")
    return image.getvalue()


def qr_squares(short_url: str) -> list[list[int]]:
    """Return the squares of a QR code and its margin, row by row, with 1 for a dark one."""
    return [list(row) for row in _encode(short_url).matrix_iter()]


def _encode(short_url: str) -> "segno.QRCode":
    import segno  # edges use this module too, and draw nothing

    return segno.make_qr(short_url, error="m")
