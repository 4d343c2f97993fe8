"""An interpreter that answers as Qualcomm's compiler would, by a rule that the test gives.

A rule is Python that sets `answer`, or ends the process. It sees `mode`, `soc` and `count(op_type)`. In the answer,
`mb` is the traffic and `cycles` the simulator's estimate; other keys are those of `qnn.py`.
"""

import json
import sys
from pathlib import Path

from npu.compiler.vendor import qnn

REFUSES = f"print('error code 1002', file=sys.stderr); sys.exit({qnn.REFUSED})"
OUT_OF_TIME = "os.kill(os.getpid(), signal.SIGXCPU)"
_SCRIPT = """\
#!{python} -IS
import json, os, signal, sys, time
rule = {rule!r}
if len(sys.argv) == 2:
    sys.exit(print(json.dumps(rule)))
_, script, model, *options = sys.argv
options, data = dict(zip(options[::2], options[1::2])), open(model, "rb").read()
mode, soc = int(options["--mode"]), options["--soc"]
with open({log!r}, "a") as log:
    log.write(json.dumps([os.path.basename(model), soc, mode, int(options["--cpu-seconds"])]) + "\\n")
def count(op_type):
    return data.count(bytes([4 << 3 | 2, len(op_type)]) + op_type.encode())
exec(rule)
usual = dict(ddr_read_bytes=answer.pop("mb", 10) * 10**6, ddr_write_bytes=0, spill_bytes=10**6, fill_bytes=10**6)
usual |= dict(on_cpu=[], partitions=1, cpu_s=1)
cycles = answer.pop("cycles", 10**6)
if soc in {simulated}:
    usual |= dict(cycles=cycles, cycles_lower=cycles * 9 // 10, cycles_upper=cycles * 11 // 10)
print(json.dumps(usual | answer))
"""


class StandIn:
    def __init__(self, folder, rule):
        self.path, self._log = Path(folder).absolute() / "python", Path(folder).absolute() / "calls"
        script = _SCRIPT.format(python=sys.executable, rule=rule, log=str(self._log), simulated=qnn.SIMULATED)
        self.path.write_text(script)
        self.path.chmod(0o755)
        self._log.write_text("")

    def calls(self):
        """The model's file, the chip, the mode and the limit in CPU seconds of each run."""
        return [tuple(json.loads(line)) for line in self._log.read_text().splitlines()]
