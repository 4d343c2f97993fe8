"""Core ML's `.mlpackage`, and MIL, the language of the ML Program inside it.

A program stays in coremltools' protobuf classes, so that whatever nobody edits is written back as it came.
"""
