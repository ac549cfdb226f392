_pre_hooks, _post_hooks = [], []
register_optimizer_step_pre_hook = _pre_hooks.append
register_optimizer_step_post_hook = _post_hooks.append


class Optimizer:
    def __init__(self, parameters, lr):
        pass

    def step(self):
        for hook in _pre_hooks + _post_hooks:
            hook(self, (), {})

    def load_state_dict(self, state):
        pass
