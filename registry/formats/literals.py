"""The numbers and texts in a small pickle, read from its instructions without running any."""

import base64
import pickletools


def literals(encoded: str) -> list[object]:
    """Of a pickle in base64, in order. Empty if it is damaged."""
    wanted = ("BINFLOAT", "BININT", "BININT1", "BININT2", "SHORT_BINUNICODE", "BINUNICODE")
    try:
        instructions = pickletools.genops(base64.b64decode(encoded))
        return [argument for opcode, argument, _ in instructions if opcode.name in wanted]
    except ValueError:
        return []
