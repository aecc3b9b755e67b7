"""`netfold exec` puts this folder first in PYTHONPATH, so every Python imports this as it starts.

It installs netfold's import hook, takes the folder off sys.path, and gives way to the module that
it has hidden. Python 2 must be able to read it too.
"""

import os
import sys

if sys.hexversion >= 0x03060000:
    import _netfold_import_hook

    _netfold_import_hook.install()

sys.path.remove(os.path.dirname(__file__))  # noqa: PTH120 (pathlib is slow to import)

# If there is no other, Python ignores the ImportError, as it does without netfold.
del sys.modules["sitecustomize"]
__import__("sitecustomize")
