"""MLIR's `expected-error` comments, which turn a file of bad IR into a test.

// expected-error {{part of the message}}       on this line
// expected-error @+1 {{...}}                   also @-2, @above, @below and @unknown (anywhere)
// expected-error-re {{text {{[0-9]+}} text}}   with regular expressions
"""

import re
from dataclasses import dataclass

from npu.compiler.text.modules import Source, SourceError
from npu.dialects.errors import NpuError

_KEYWORD = re.compile(r"expected-(error|warning|remark|note)(-re)?(?=\s*(?:@|\{\{))")
_REST = re.compile(r"\s*(?:@\s*([+-]\d{1,9}|above|below|unknown))?\s*\{\{(.*)\}\}\s*$")


@dataclass(frozen=True)
class _Expectation:
    severity: str
    text: str
    pattern: re.Pattern[str]
    line: int | None
    position: int
    """Where the comment itself is."""

    def is_met_by(self, error: NpuError) -> bool:
        line = error.line if isinstance(error, SourceError) else None
        return self.severity == "error" and self.line in (None, line) and bool(self.pattern.search(error.message))


def mismatches(source: Source, error: NpuError | None) -> list[NpuError]:
    """How the outcome, an error or none, differs from what the comments in `source` expect."""
    try:
        expectations = _read_expectations(source)
    except SourceError as malformed:
        return [malformed]
    met = next((each for each in expectations if error and each.is_met_by(error)), None)
    found: list[NpuError] = [NpuError(f"unexpected error: {error.message}", error.place)] if error and not met else []
    return found + [
        source.error_at(each.position, f'expected {each.severity} "{each.text}" was not produced')
        for each in expectations
        if each is not met
    ]


def _read_expectations(source: Source) -> list[_Expectation]:
    lines = source.text.split("\n")
    keywords = [_KEYWORD.search(line, line.find("//")) if "//" in line else None for line in lines]
    expectations, offset = [], 0
    for index, (line, keyword) in enumerate(zip(lines, keywords, strict=True)):
        if keyword:
            position, rest = offset + keyword.start(), _REST.match(line, keyword.end())
            if rest is None:
                raise source.error_at(position, f"malformed {keyword[0]}; write it like {keyword[0]} @+1 {{{{text}}}}")
            where, text = rest.groups(default="+0")
            try:
                pattern = _pattern(text, bool(keyword[2]))
            except re.error as error:
                raise source.error_at(position, f"invalid regular expression: {error}") from None
            target = None if where == "unknown" else source.first_line + _target(index, where, keywords)
            expectations.append(_Expectation(keyword[1], text, pattern, target, position))
        offset += len(line) + 1
    return expectations


def _target(index: int, where: str, keywords: list[re.Match[str] | None]) -> int:
    """`@above` and `@below` mean the nearest line that is not itself an expectation."""
    if where not in ("above", "below"):
        return index + int(where)
    while 0 <= index < len(keywords) and keywords[index]:
        index += 1 if where == "below" else -1
    return index


def _pattern(text: str, has_regex: bool) -> re.Pattern[str]:
    parts = re.split(r"\{\{(.*?)\}\}", text) if has_regex else [text]
    return re.compile("".join(f"(?:{part})" if index % 2 else re.escape(part) for index, part in enumerate(parts)))
