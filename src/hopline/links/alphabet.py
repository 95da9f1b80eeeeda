"""The digits in which generated codes are written."""

import string


class Alphabet:
    def __init__(self, digits: str) -> None:
        self.digits = digits
        self.base = len(digits)

    def write(self, number: int, length: int = 1) -> str:
        """Padded with zeros in front, to `length` characters at least."""
        text = ""
        while number:
            number, digit = divmod(number, self.base)
            text = self.digits[digit] + text
        return text.rjust(length, "0")


BASE62 = Alphabet(string.digits + string.ascii_lowercase + string.ascii_uppercase)
