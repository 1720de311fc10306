"""Steps of AdamW or SOAP on a task, with a moving average of the weights."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from underglass.errors import SettingError
from underglass_train import soap
from underglass_train.cuda_graphs import GraphedStep
from underglass_train.processes import Processes
from underglass_train.recipe import TrainingSettings
from underglass_train.task import Batch, Task


class Optimiser:
    """A step never waits for the device. One whose gradient is not finite changes nothing."""

    def __init__(self, task: Task, settings: TrainingSettings, processes: Processes) -> None:
        self._task = task
        self._settings = settings
        self._processes = processes
        device = processes.device
        self._graphed = settings.cuda_graph and device.type == "cuda"
        if self._graphed and processes.count > 1:
            raise SettingError("CUDA graphs serve one process only; set training.cuda_graph=false")
        self._weights = {
            name: weight for name, weight in task.network.named_parameters() if weight.requires_grad
        }
        self._averages = {name: weight.detach().clone() for name, weight in self._weights.items()}
        self._rotated = {
            name: soap.RotatedWeight(weight)
            for name, weight in self._weights.items()
            if settings.optimiser == "soap" and _is_matrix(weight) and soap.suits(weight)
        }
        self._stepped: dict[str, Tensor] = {**self._weights}
        self._stepped |= {name: rotated.change for name, rotated in self._rotated.items()}
        self._rate = torch.zeros((), device=device)
        self._adam = torch.optim.AdamW(
            [
                {"params": self._select(matrices=True), "weight_decay": settings.weight_decay},
                {"params": self._select(matrices=False), "weight_decay": 0.0},
            ],
            lr=self._rate,
            betas=(0.9, 0.99 if self._rotated else 0.999),
            fused=True,
            capturable=self._graphed,
        )
        # Each loss's sum, and the number of steps that had it.
        self._loss_sums: dict[str, Tensor] = {}
        self._run: Callable[[Batch], None]
        self.retrace()

    def retrace(self) -> None:
        """Forgets captured steps. Call it when the network starts to compute something else."""
        self._run = GraphedStep(self._descend) if self._graphed else self._descend

    def step(self, batch: Batch, learning_rate: float, steps_taken: int) -> None:
        self._rate.fill_(learning_rate)
        self._run(batch)
        if soap.axes_are_due(steps_taken):
            for rotated in self._rotated.values():
                if moments := self._adam.state[rotated.change]:
                    rotated.find_axes(moments)
        # The average spans a tenth of the steps so far at most, so short runs are served too.
        decay = min(self._settings.average, (1 + steps_taken) / (10 + steps_taken))
        update = get_ema_multi_avg_fn(decay)
        update(list(self._averages.values()), list(self._weights.values()), None)

    def take_mean_losses(self) -> dict[str, float]:
        """The mean of each loss since the last call; nothing if every step had to be skipped."""
        sums = {name: pair.tolist() for name, pair in self._loss_sums.items()}
        for pair in self._loss_sums.values():
            pair.zero_()
        return {name: total / count for name, (total, count) in sums.items() if count}

    @contextmanager
    def averaged_weights(self) -> Iterator[None]:
        """Within the block, the network holds the averages."""
        self._swap_averages()
        try:
            yield
        finally:
            self._swap_averages()

    def state(self) -> dict[str, Tensor]:
        state = {f"average/{name}": average for name, average in self._averages.items()}
        for name, weight in self._stepped.items():
            state |= {f"{key}/{name}": value for key, value in self._adam.state[weight].items()}
        for name, rotated in self._rotated.items():
            state |= {f"{key}/{name}": value for key, value in rotated.named_buffers()}
        return state

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor]) -> None:
        for entry, value in state.items():
            key, name = entry.split("/")
            weight = self._stepped[name]
            if key == "average":
                self._averages[name].copy_(value)
            elif key.startswith(("row_", "column_")):
                self._rotated[name].get_buffer(key).copy_(value)
            elif key == "step":
                self._adam.state[weight][key] = value.to(weight.device)
            else:
                # The fused kernel needs each moment in the same memory layout as its weight.
                self._adam.state[weight][key] = torch.empty_like(weight).copy_(value)

    def _descend(self, batch: Batch) -> None:
        device = self._processes.device
        mixed = self._settings.mixed_precision
        mixed = device.type == "cuda" if mixed is None else mixed
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
            losses = self._task.loss(batch)
        losses["loss"].backward()
        weights = [weight for weight in self._weights.values() if weight.grad is not None]
        self._processes.average([weight.grad for weight in weights if weight.grad is not None])
        finite = torch.nn.utils.clip_grad_norm_(weights, self._settings.clip_norm).isfinite()
        self._update_weights(finite)
        for name, loss in losses.items():
            if name not in self._loss_sums:
                self._loss_sums[name] = torch.zeros(2, device=device)
            self._loss_sums[name] += torch.stack([torch.where(finite, loss.detach(), 0.0), finite])

    @torch.no_grad()
    def _update_weights(self, finite: Tensor) -> None:
        turned = []
        for name, rotated in self._rotated.items():
            weight = self._weights[name]
            if weight.grad is not None:
                rotated.take_gradient(weight.grad, finite)
                weight.grad = None
                turned.append((rotated, weight))
        # This is how torch's GradScaler has a fused optimiser skip a step.
        self._adam.found_inf = (~finite).float()  # type: ignore[attr-defined]
        self._adam.step()
        self._adam.zero_grad()
        kept = 1 - self._rate * self._settings.weight_decay * finite
        for rotated, weight in turned:
            rotated.apply_to(weight.mul_(kept))

    def _select(self, *, matrices: bool) -> list[Tensor]:
        return [weight for weight in self._stepped.values() if _is_matrix(weight) == matrices]

    @torch.no_grad()
    def _swap_averages(self) -> None:
        for name, weight in self._weights.items():
            live = weight.clone()
            weight.copy_(self._averages[name])
            self._averages[name].copy_(live)


def _is_matrix(weight: Tensor) -> bool:
    return weight.squeeze().ndim > 1
