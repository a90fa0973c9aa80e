"""Work that ``torchrun`` spreads over several processes. In a single process, each function does the plain thing.

Every process must make the same calls in the same order. The first is the leader, which alone writes a run's files.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import ignite.distributed as idist
import torch

from synthct.errors import Refusal, SynthctError, plain_errors
from synthct.launch import launched_processes

LONGEST_WAIT = timedelta(days=7)  # for a process with a long share. If one dies, torchrun ends the others.
HEAD_START_SECONDS = 10

Item = TypeVar("Item")
Result = TypeVar("Result")


def size() -> int:
    return idist.get_world_size()


def is_leader() -> bool:
    return idist.get_rank() == 0


@contextmanager
def joined(device: str) -> Iterator[None]:
    """Join the other processes of the launch, if there are any, each with a GPU of its own or all on CPUs."""
    if launched_processes() == 1 or torch.distributed.is_initialized():
        yield
        return
    os.environ.pop("SLURM_JOB_ID", None)  # Ignite would take Slurm's ranks, and those count the launchers
    idist.initialize(_backend(device), timeout=LONGEST_WAIT)
    try:
        yield
    except SynthctError:
        # torchrun ends all when the first exits. So the leader gets to tidy up, and a shared error is told once.
        time.sleep(0 if is_leader() else HEAD_START_SECONDS)
        raise
    idist.finalize()


def _backend(device: str) -> str:
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # or Ignite would send tensors through a GPU
        return "gloo"
    if ":" in device:
        raise Refusal(f"Each process needs a GPU of its own, not {device}. Choose them with CUDA_VISIBLE_DEVICES.")
    if 0 < (gpus := torch.cuda.device_count()) < _on_this_machine():
        raise Refusal(f"There are {_on_this_machine()} processes for {gpus} GPUs. Pass --nproc-per-node gpu.")
    return "nccl" if gpus and torch.distributed.is_nccl_available() else "gloo"


def _on_this_machine() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def share_of_cores(cores: int) -> int:
    return max(1, cores // _on_this_machine())


def own_items(items: Sequence[Item]) -> Sequence[Item]:
    return items[idist.get_rank() :: size()]


def gathered(value: Item) -> list[Item]:
    """Each process's value, by rank."""
    everyones: Any = idist.all_gather([value]) if size() > 1 else [[value]]
    return [one for (one,) in everyones]


def shared_out(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map with each process doing its share. All get every result, in order, or else all raise the same error."""
    if size() == 1:
        return [function(item) for item in items]
    own: Any
    try:
        with plain_errors():
            own = [function(item) for item in own_items(items)]
    except SynthctError as error:
        own = error
    shares = gathered(own)
    for share in shares:
        if isinstance(share, SynthctError):
            raise share
    return [shares[number % size()][number // size()] for number in range(len(items))]


def by_leader(function: Callable[[], Result]) -> Result:
    """The others wait for it, and get its result."""
    return shared_out(lambda _: function(), [None])[0]


def own_part(count: int) -> slice:
    """This process's part of a batch of so many."""
    return slice(idist.get_rank() * count // size(), (idist.get_rank() + 1) * count // size())


def whole_batch(part: torch.Tensor) -> torch.Tensor:
    whole: Any = idist.all_gather(part.contiguous()) if size() > 1 else part
    return whole


def averaged(values: torch.Tensor) -> torch.Tensor:
    """The mean over the processes, without a gradient."""
    return torch.as_tensor(idist.all_reduce(values.detach().clone())) / size() if size() > 1 else values.detach()


def average_gradients(module: torch.nn.Module) -> None:
    """In one message. DistributedDataParallel does not allow a step with several players' backward passes."""
    if size() > 1:
        gradients = [parameter.grad for parameter in module.parameters() if parameter.grad is not None]
        means = averaged(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, mean in zip(gradients, means.split([one.numel() for one in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))


@torch.no_grad()
def follow_leader(module: torch.nn.Module) -> bool:
    """Give every process the leader's weights. Returns whether this one's differed, as unlike processors round."""
    differed = False
    for parameter in module.parameters() if size() > 1 else ():
        leaders = torch.as_tensor(idist.broadcast(parameter.contiguous().clone()))
        differed |= not torch.allclose(parameter, leaders, 0, 0, equal_nan=True)
        parameter.copy_(leaders)
    return differed
