"""Python runs this as it starts, in a task that must have GPUs or fellow ranks. It has to parse under any Python."""

import importlib
import os
import sys

if sys.hexversion >= 0x03060000:
    importlib.import_module("tensorhop_guards").install()

# This file hides any other of its name, which must run all the same.
_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _here]
_this = sys.modules.pop("sitecustomize")
try:
    importlib.import_module("sitecustomize")
except ImportError as error:
    if "sitecustomize" not in str(error):
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this)
