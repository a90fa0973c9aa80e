"""``synthct`` for torchrun, noting each step's weights and each file written in the folder that comes first."""

import hashlib
import os
import sys
from pathlib import Path

from synthct.cli import main
from synthct.training.monitor import Monitor

notes = (Path(sys.argv[1]) / f"rank{os.environ['RANK']}.txt").open("a", buffering=1)
end_step = Monitor.end_step


def noting(self, *arguments):
    digest = hashlib.sha256(b"".join(one.detach().numpy().tobytes() for one in self.task.module.parameters()))
    print("weights", self.stage.name, self.checkpoint.step, digest.hexdigest(), file=notes)
    if os.environ.get("DIE_AT") == f"{os.environ['RANK']} {self.stage.name} {self.checkpoint.step}":
        os._exit(9)
    return end_step(self, *arguments)


def audit(event, arguments):
    if event in ("os.mkdir", "os.rename") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        print("wrote", os.fsdecode(arguments[0]) if isinstance(arguments[0], bytes) else arguments[0], file=notes)


Monitor.end_step = noting
sys.addaudithook(audit)
sys.exit(main(sys.argv[2:]))
