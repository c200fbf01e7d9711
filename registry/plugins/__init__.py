"""All that an ingestor needs. Only the names in `public.py` are public.

The modules of this package serve the built-in ingestors, and change with them.
"""

# They are imported on first use, so that a query which needs one helper does not load them all.
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from registry.plugins.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if find_spec(f"{__name__}.{name}"):  # `from registry.plugins import roles` asks here first
            return import_module(f"{__name__}.{name}")
        return getattr(import_module(f"{__name__}.public"), name)
