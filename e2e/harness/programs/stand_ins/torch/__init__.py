import types

from . import distributed, optim

compiler = types.SimpleNamespace(is_dynamo_compiling=lambda: False)
default_generator = types.SimpleNamespace(seed=lambda: None)
nn = types.SimpleNamespace(Parameter=lambda tensor: tensor)
__all__ = ["distributed", "optim"]


class tensor:
    def __init__(self, values, **_):
        self.values = values
        # Like the real one, this waits in C for the collective that writes the tensor.
        self.item = lambda: self.values[0]


zeros = tensor


def get_rng_state():
    return types.SimpleNamespace(tolist=list)
