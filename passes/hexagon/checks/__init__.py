"""The rules of `verify-program`, each a function of a `Program` that raises on the first fault."""
