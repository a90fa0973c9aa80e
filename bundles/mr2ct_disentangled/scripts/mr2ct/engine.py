"""The Ignite engine of every stage, in which a step is one or more players' turns."""

from dataclasses import replace
from typing import Any

import torch
from ignite.engine import Engine

from scripts.mr2ct.game import Game
from scripts.mr2ct.sampling import Batch, Samples
from synthct import distributed
from synthct.training.monitor import Monitor
from synthct.training.optimization import gradient_norm


class GameTrainer(Engine):
    """Plays the task's game from where the monitor's checkpoint stands. Each player has an optimiser of its own."""

    def __init__(self, samples: Samples, monitor: Monitor) -> None:
        super().__init__(lambda _, batch: self._step(batch))
        stage, options = monitor.stage, monitor.task.options
        self.game: Game = monitor.task.module
        self.monitor, self.device, self.rate = monitor, options.device, stage.learning_rate
        self.half = options.half(monitor.task.network)
        self.players = self.game.players()
        adam = replace(options.optimization, optimizer="adam")  # the discriminators gain nothing from a costlier one
        self.optimizers = Optimizers(
            {
                name: (options.optimization if name == "translator" else adam).new_optimizer(player.module, self.rate)
                for name, player in self.players.items()
            },
            torch.amp.GradScaler(self.device.type, enabled=self.half == torch.float16),
        )
        monitor.attach(self, self.optimizers)
        remaining = range(monitor.checkpoint.step, monitor.task.steps)
        self.set_data(options.loader(samples, remaining, stage.batch_size, stage.batch_size // distributed.size()))
        self.state.epoch_length = len(remaining)

    def _step(self, batch: Batch) -> dict[str, float]:
        rate, scaler = self.rate * self.monitor.begin_step(), self.optimizers.scaler
        turns = self.game.train().turns({key: value.to(self.device) for key, value in batch.items()})
        losses: dict[str, float] = {}
        while True:
            with torch.autocast(self.device.type, self.half, enabled=self.half is not None):
                turn = next(turns, None)
            if turn is None:
                break
            terms = torch.stack([term.float() for term in turn.losses.values()])
            values = distributed.averaged(terms).tolist()
            self.monitor.check_loss(sum(values), before_updates=not losses)
            losses |= zip(turn.losses, values, strict=True)
            if "translator" in turn.players:
                losses["loss"] = sum(values)
            scaler.scale(terms.sum()).backward()
            for name in turn.players:
                self._update(name, rate)
        scaler.update()
        self.game.average(self.monitor.checkpoint.step)
        if self.monitor.end_step(losses, rate):
            self.terminate()
        return losses

    def _update(self, name: str, rate: float) -> None:
        player, optimizer, scaler = self.players[name], self.optimizers.by_player[name], self.optimizers.scaler
        optimizer.param_groups[0]["lr"] = rate * player.rate_share
        distributed.average_gradients(player.module)
        scaler.unscale_(optimizer)
        norm = gradient_norm(player.module)
        if not scaler.is_enabled() and not norm.isfinite():  # otherwise it is routine, and the update is skipped
            self.monitor.stop("gradient")
        if player.largest_gradient is not None:
            torch.nn.utils.clip_grads_with_norm_(player.module.parameters(), player.largest_gradient, norm)
        scaler.step(optimizer)
        optimizer.zero_grad()


class Optimizers:
    """All that a resumed run needs besides the game's weights."""

    def __init__(self, by_player: dict[str, torch.optim.Optimizer], scaler: torch.amp.GradScaler) -> None:
        self.by_player, self.scaler = by_player, scaler

    def state_dict(self) -> dict[str, Any]:
        return {name: one.state_dict() for name, one in self.by_player.items()} | {"scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, optimizer in self.by_player.items():
            optimizer.load_state_dict(state[name])
        if state["scaler"]:  # empty if the run began without float16
            self.scaler.load_state_dict(state["scaler"])
