"""Short-circuit AND and OR for DataFusion. Import it before `datafusion`.

    import datafusion_short_circuit
    from datafusion import SessionContext

    ctx = SessionContext()
    datafusion_short_circuit.register(ctx)

In that context `x <> 0 AND 10 / x > 1` never divides by zero, and a UDF sees only the rows that
are still undecided.
"""

from ._loader import import_datafusion as _import_datafusion

_import_datafusion()

from . import _large
from ._api import declare, figures, if_, profile, register, try_
from ._hints import Hints

_large.install()

__all__ = ["Hints", "declare", "figures", "if_", "profile", "register", "try_"]
