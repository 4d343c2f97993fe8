"""IR as text: lexing, parsing, printing, and the `expected-error` comments of tests."""
