from ._src import api, distributed  # noqa: F401
