"""Imports the stock `datafusion` package, with our library as its native module.

The extension's rules have to be compiled into the same library as the sessions that run them. Our
library therefore holds all of `datafusion._internal` too. The stock one is never loaded, and no
file of that package is changed.
"""

import importlib
import importlib.metadata
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location

from . import _native

# The `datafusion` whose native module is compiled into ours. Its Python code fits no other.
DATAFUSION_VERSION = "55.0.0"

_NATIVE_MODULE = "datafusion._internal"


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, _native.__file__) if name == _NATIVE_MODULE else None


def import_datafusion() -> None:
    _check_version()
    finder = _Finder()
    sys.meta_path.insert(0, finder)
    try:
        native = importlib.import_module(_NATIVE_MODULE)
    finally:
        sys.meta_path.remove(finder)
    if native.__file__ != _native.__file__:
        raise ImportError(
            "datafusion was imported before datafusion_short_circuit. Put `import "
            "datafusion_short_circuit` above every import of datafusion, or of a package that "
            "imports it. In a notebook, restart the kernel first."
        )


def _check_version() -> None:
    try:
        installed = importlib.metadata.version("datafusion")
    except importlib.metadata.PackageNotFoundError:
        installed = "none"
    if installed != DATAFUSION_VERSION:
        raise ImportError(
            f"datafusion_short_circuit was built for datafusion {DATAFUSION_VERSION}, but "
            f"{installed} is installed. Run `pip install datafusion=={DATAFUSION_VERSION}`."
        )
