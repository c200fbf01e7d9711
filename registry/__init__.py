from registry.api import Registry
