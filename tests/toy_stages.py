"""Small stages for the tests of the loop. They are in a module so that worker processes can import them."""

import os
import signal

import torch
from torch import nn

from penet_pct.core.errors import UserError
from penet_pct.core.files import write_json
from penet_pct.training import loop
from penet_pct.training.devices import evaluate, is_main, processes, to_device
from penet_pct.training.loop import Schedule, fit
from penet_pct.training.stages import Stage, save_weights


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 1))


def batch_at(index):
    x = torch.randn(8, 4, generator=torch.Generator().manual_seed(index))
    return x, x.sum(1, keepdim=True).abs()


def loss_of(model, batch):
    return (model(batch[0]) - batch[1]).square().mean()


def losses(model):
    return evaluate(model, 7, lambda model, index: loss_of(model, to_device(batch_at(1000 + index))).item(), "Scoring")


class Toy(Stage):
    steps: int = 40
    workers: int = 0
    refuse: bool = False

    def run(self, folder):
        if self.refuse:
            raise UserError("No such class: mend it.")
        model, schedule = network(), Schedule(steps=self.steps, learning_rate=0.02)
        given = losses(model)
        options = {"seed": 0, "title": "Toy", "validate": lambda model: -sum(losses(model)), "workers": self.workers}
        history = fit(model, batch_at, loss_of, schedule, folder, **options)
        trained = losses(model)
        if is_main():
            save_weights(model, folder / "toy.safetensors")
            results = {"given": given, "trained": trained, "history": history, "processes": processes().num_processes}
            write_json(folder / "toy.json", results)


def run_until_killed(folder, step):
    """Run `Toy` with a checkpoint at every step, and die without warning at `step`."""
    real_step = loop.Trainer.step
    loop._Record.due = property(lambda record: 0, lambda record, value: None)

    def fatal_step(trainer, number, batch):
        if number == step:
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return real_step(trainer, number, batch)

    loop.Trainer.step = fatal_step
    Toy().execute(folder)
