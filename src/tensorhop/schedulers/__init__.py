"""Schedulers as seen from the client: render a batch script, submit it, ask after it, cancel it."""

from tensorhop.node.errors import InputError
from tensorhop.node.plan import Plan
from tensorhop.schedulers.base import Scheduler
from tensorhop.schedulers.inside import Inside
from tensorhop.schedulers.local import Local
from tensorhop.schedulers.pbs import Pbs
from tensorhop.schedulers.slurm import Slurm
from tensorhop.schedulers.ssh import Ssh

_BY_NAME: dict[str, Scheduler] = {"local": Local(), "ssh": Ssh(), "slurm": Slurm(), "pbs": Pbs()}
_INSIDE: dict[str, Scheduler] = {name: Inside(owner) for name, owner in _BY_NAME.items()}


def scheduler_for(plan: Plan) -> Scheduler:
    if plan.scheduler not in _BY_NAME:
        raise InputError(f"This tensorhop does not know the scheduler {plan.scheduler}. Upgrade it.")
    return (_INSIDE if plan.inside else _BY_NAME)[plan.scheduler]
