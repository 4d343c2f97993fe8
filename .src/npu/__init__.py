"""The package of an editable install. The links beside this file lead to the four source folders."""

import os

_HERE = os.path.dirname(__file__)
if not os.path.isdir(os.path.join(_HERE, "compiler")):
    # A clone without symlinks, as on Windows, has text files in their place.
    __path__ = [os.path.dirname(os.path.dirname(_HERE))]
