"""`cudapool run --plug-ins` puts this folder first on PYTHONPATH, so every Python runs this file as it starts.

That may be a Python which is too old for the package, so the syntax here is that of any version.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

if sys.version_info >= (3, 10):  # noqa: UP036
    import importlib
    import importlib.machinery
    import importlib.util

    # The command's own package matches the preload, and this Python need not have it installed.
    _spec = importlib.machinery.PathFinder.find_spec("cudapool", [os.path.dirname(os.path.dirname(_folder))])
    if "cudapool" not in sys.modules and _spec and _spec.loader:
        sys.modules["cudapool"] = importlib.util.module_from_spec(_spec)
        _spec.loader.exec_module(sys.modules["cudapool"])
    importlib.import_module("cudapool._plug_ins").turn_on_at_import()

# Gives way to the file that this one hid. If there is none, `site` expects the ImportError and ignores it.
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
