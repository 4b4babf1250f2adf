import lightning


class Shrink(lightning.Callback):
    def __init__(self, by):
        self.by = by

    def on_validation_end(self, trainer, pl_module):
        pl_module.model.W_U.mul_(self.by)


class Count(lightning.Callback):
    count = 0

    def on_validation_end(self, trainer, pl_module):
        self.count += 1
        pl_module.log("count", self.count)

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state_dict):
        self.count = state_dict["count"]


class GradientNorm(lightning.Callback):
    def on_after_backward(self, trainer, pl_module):
        pl_module.log("gradient", pl_module.model.W_U.grad.norm())


class Stop(lightning.Callback):
    def on_validation_end(self, trainer, pl_module):
        trainer.should_stop |= pl_module.epoch == 10


class Double(lightning.Callback):
    def setup(self, trainer, pl_module, stage):
        pl_module.model.register_forward_hook(lambda model, pair, logits: 2 * logits)
