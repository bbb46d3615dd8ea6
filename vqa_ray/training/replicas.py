"""What differs between the ranks' copies of a model within an epoch: saved, restored, and evened out at its end."""

from types import ModuleType

import torch
from torch import Tensor, nn

from vqa_ray.devices import device_of
from vqa_ray.training import ranks
from vqa_ray.training.state import State, Tensors, apart


def share_statistics(state: State) -> None:
    """Gives both models on every rank the mean of the running statistics that each rank's BatchNorm has gathered."""
    for name, statistic in _statistics(state.model).items():
        statistic.copy_(torch.stack(ranks.gather(statistic.cpu())).mean(0))
        state.average.get_buffer(name).copy_(statistic)


def own_part(state: State, total: Tensor) -> Tensors:
    """This rank's `total` loss, random draws and BatchNorm statistics, for a checkpoint within an epoch."""
    draws = {f"random/{kind}": library.get_rng_state() for kind, library in _generators(total.device).items()}
    return apart({"total": total} | draws | _statistics(state.model))


def restore_own_part(state: State) -> Tensor:
    """The inverse of `own_part`. Gives the total."""
    own, device = state.ranks[ranks.rank()], device_of(state.model)
    for kind, library in _generators(device).items():
        if f"random/{kind}" in own:  # It may have begun on other hardware.
            library.set_rng_state(own[f"random/{kind}"])
    for name, statistic in _statistics(state.model).items():
        statistic.copy_(own[name])
    return own["total"].to(device)


def _generators(device: torch.device) -> dict[str, ModuleType]:
    return {"cpu": torch} | ({"cuda": torch.cuda} if device.type == "cuda" else {})


def _statistics(model: nn.Module) -> Tensors:
    """Those that each rank's BatchNorm gathers by itself."""
    return {name: buffer for name, buffer in model.named_buffers() if name.endswith(("running_mean", "running_var"))}
