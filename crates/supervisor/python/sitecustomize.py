"""Every Python in a supervised container imports this at its start, because it comes first on PYTHONPATH.

It must load under any version, so it holds no newer syntax.
"""

import os
import sys

_is_supported = sys.version_info >= (3, 8)
if _is_supported:
    import _training_hooks

    _training_hooks.install()

# The program gets the path that it would have had, and its own sitecustomize.
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)
    if _is_supported:
        _training_hooks.start()
