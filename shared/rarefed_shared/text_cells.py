"""Text that will be opened in a spreadsheet."""

import re


def as_text_cell(text: str) -> str:
    """Keeps a spreadsheet from reading the text as a formula. A plain number stays as it is."""
    formula = text.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{text}" if formula and not re.fullmatch(r"[+-][\d.,]*", text) else text
