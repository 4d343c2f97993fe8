"""Text as people save it."""

import codecs


def decode_text(data: bytes) -> str:
    """UTF-8, or the UTF-16 that spreadsheets and PowerShell write, with any line ending. Raises UnicodeDecodeError."""
    text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    return text.replace("\r\n", "\n").replace("\r", "\n")
