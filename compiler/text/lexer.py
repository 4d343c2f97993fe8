"""xDSL's lexer, with the common tokens read by one regular expression: lexing is most of the cost of parsing."""

import re

from xdsl.utils.lexer import Span, Token
from xdsl.utils.mlir_lexer import KIND_BY_PUNCTUATION_SPELLING, MLIRLexer, MLIRToken, MLIRTokenKind

_COMMON_TOKEN = re.compile(
    r"""(?:\s|//[^\n]*)*+
    (?: (?P<punctuation> [:,()\[\]<>=}] | -> )
      | (?P<INTEGER_LIT> [0-9]++ (?![.x]) )
      | (?P<BARE_IDENT> [a-zA-Z_][\w$.]* )
      | (?P<PERCENT_IDENT> % (?: [0-9]+ | [a-zA-Z$._-][\w$.-]* ) )
    )""",
    re.VERBOSE | re.ASCII,
)
_KINDS = {str(spelling): kind for spelling, kind in KIND_BY_PUNCTUATION_SPELLING.items()} | MLIRTokenKind.__members__


class QuickLexer(MLIRLexer):
    # xDSL's pattern takes exponential time on a string that is never closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')

    def lex(self) -> MLIRToken:
        match = _COMMON_TOKEN.match(self.input.content, self.pos)
        if match is None or (group := match.lastgroup) is None:
            return super().lex()
        start, self.pos = match.span(group)
        return Token(_KINDS[match[group] if group == "punctuation" else group], Span(start, self.pos, self.input))
