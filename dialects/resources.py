"""The data behind `dense_resource<name>`.

xDSL keeps it in one table for the whole process, where two files that use the same name collide. Here the name carries
its own data, which therefore lives and is cloned with the IR that uses it.
"""


class ResourceHandle(str):
    """A resource's name."""

    blob: str | None = None
    """`0x` and hex digits: four bytes of alignment, then the elements. None where the file left it out."""


def blob_of(handle: str) -> str | None:
    return handle.blob if isinstance(handle, ResourceHandle) else None
