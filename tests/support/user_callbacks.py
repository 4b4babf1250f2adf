"""Callbacks as a user would write them, and some that bring about a fault at a known epoch."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import torch
from lightning import Callback

import callbacks.checkpoint


class Norm(Callback):
    def on_fit_start(self, trainer, pl_module):
        self.order = pl_module.group.order

    def on_validation_end(self, trainer, pl_module):
        pl_module.log("mine/norm", pl_module.model.W_U.norm() / self.order)
        pl_module.log("mine/test_acc", trainer.callback_metrics["test_acc"])
        trainer.logger.log_metrics({"mine/epoch": trainer.current_epoch}, step=trainer.global_step)


class Count(Callback):
    count = 0

    def on_validation_end(self, trainer, pl_module):
        self.count += 1
        pl_module.log_dict({"count": self.count, "weight_norm": -1, "nothing": None})

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state_dict):
        self.count = state_dict["count"]


class Events(Callback):
    pass


class GradientNorm(Callback):
    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        pl_module.log("gradient", pl_module.model.W_U.grad.norm())


class ZeroGrad(Callback):
    def on_before_zero_grad(self, trainer, pl_module, optimizer):
        pass


class Shrink(Callback):
    def on_validation_end(self, trainer, pl_module):
        pl_module.model.W_U.mul_(0.5)


class UnsafeState(Callback):
    def state_dict(self):
        return {"array": np.zeros(3)}


class NeedsArguments(Callback):
    def __init__(self, size):
        self.size = size


class SaveOften(Callback):
    def setup(self, trainer, pl_module, stage):
        callbacks.checkpoint.INTERVAL = 0.2


class FailSeedOne(Callback):
    def on_validation_end(self, trainer, pl_module):
        if pl_module.config.seed == 1 and pl_module.epoch == 50:
            raise ValueError("planted fault")


class KillSeedTwo(Callback):
    def on_validation_end(self, trainer, pl_module):
        if pl_module.config.seed == 2:
            with Path("deaths").open("a") as deaths:
                deaths.write("x")
            os.kill(os.getpid(), signal.SIGKILL)


class PoisonSeedOne(Callback):
    def on_validation_end(self, trainer, pl_module):
        if pl_module.config.seed == 1 and pl_module.epoch == 50:
            pl_module.model.W_U[0, 0] = torch.nan


class CrashAfterCheckpoint(Callback):
    """Leaves logs and snapshots that are ahead of last.ckpt, as a kill does."""

    def on_validation_end(self, trainer, pl_module):
        if pl_module.epoch == 70:
            trainer.callbacks[-1].saved_at = -1e9
        if pl_module.epoch == 190:
            raise RuntimeError("planted crash")


class Dawdle(Callback):
    """Notes who trains. The file `slow` slows every run, and `holdN` halts that of seed N."""

    def on_validation_end(self, trainer, pl_module):
        with Path(f"seed{pl_module.config.seed}.log").open("a") as log:
            log.write(f"{os.getpid()} {pl_module.epoch}\n")
        if Path("slow").exists():
            time.sleep(0.25)
        while Path(f"hold{pl_module.config.seed}").exists():
            time.sleep(0.1)


class CrashAt100(Callback):
    def on_validation_end(self, trainer, pl_module):
        if pl_module.epoch == 100:
            raise RuntimeError("planted crash")
