from ._src import distributed  # noqa: F401
