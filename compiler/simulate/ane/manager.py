"""The task manager: eight queues of two slots each, behind the registers that the Linux driver uses.

Time passes only while the host polls `STATUS`: each poll runs one task. Two things are guesses: that the smallest
priority number goes first, and that a queue of better priority takes over only between programs.
"""

from collections import defaultdict, deque
from dataclasses import dataclass

from npu.compiler.simulate.ane.datapath import Datapath
from npu.compiler.simulate.ane.memory import Dram
from npu.dialects.ane.image import BARS
from npu.dialects.ane.registers import WORD_BYTES
from npu.dialects.ane.task import decode
from npu.dialects.errors import NpuError

MANAGER = 0x20000
ADDR, INFO, PUSH, QUEUE_ENABLE, EVENT_COUNT, EVENT_INFO = range(MANAGER, MANAGER + 6 * WORD_BYTES, WORD_BYTES)
STATUS = MANAGER + 0x54
ENABLED, IDLE = 0x1000, 1

PRIORITIES = (1, 2, 3, 4, 5, 6, 0x1E, 0x1F)
QUEUE_STATUS, QUEUE_PRIORITY = 0x000, 0x010
_QUEUES, _QUEUE_BYTES = 0x21000, 0x148
_LOW_BYTE, _LOW_HALF = 0xFF, 0xFFFF


@dataclass(frozen=True)
class Slot:
    """Where a slot's registers are within its queue."""

    bars: int
    nid: int
    size: int
    address: int


SLOTS = (Slot(bars=0x020, nid=0x0A0, size=0x130, address=0x134), Slot(bars=0x0AC, nid=0x12C, size=0x0A4, address=0x0A8))


def queue_base(queue: int) -> int:
    return _QUEUES + queue * _QUEUE_BYTES


@dataclass
class _Request:
    priority: int
    nid_register: int
    bars: list[int]
    address: int
    words: int
    tasks: int
    done: int = 0


class TaskManager:
    def __init__(self, dram: Dram) -> None:
        self.datapath = Datapath(dram)
        self._registers: defaultdict[int, int] = defaultdict(int)
        self._requests: list[_Request] = []
        self._events: deque[int] = deque()

    def write(self, register: int, value: int) -> None:
        self._registers[register] = value
        if register == PUSH:
            self._push(value >> 8, value & _LOW_BYTE)

    def read(self, register: int) -> int:
        """An event's info is the program's NID in the high half and the last task's TID in the low one."""
        if register == STATUS:
            self._advance()
            return 0 if self._requests else IDLE
        if register == EVENT_COUNT:
            return len(self._events)
        if register == EVENT_INFO:
            return self._events.popleft() if self._events else 0
        return self._registers[register]

    def _push(self, queue: int, priority: int) -> None:
        registers, base = self._registers, queue_base(queue)
        if queue >= len(PRIORITIES) or not registers[QUEUE_ENABLE] & ENABLED or not registers[base + QUEUE_STATUS]:
            raise NpuError(f"queue {queue} was pushed, but it is not an enabled and claimed one")
        if priority != registers[base + QUEUE_PRIORITY]:
            raise NpuError(f"queue {queue} has priority {registers[base + QUEUE_PRIORITY]}, not {priority}")
        busy = [request.nid_register for request in self._requests]
        slot = next((x for x in SLOTS if registers[base + x.nid] & 1 and base + x.nid not in busy), None)
        if slot is None:
            raise NpuError(f"queue {queue} was pushed, but neither of its slots is newly filled")
        words, tasks = (registers[INFO] >> 16) + 1, registers[INFO] & _LOW_HALF
        if (registers[base + slot.address], registers[base + slot.size] >> 16) != (registers[ADDR], words - 1):
            raise NpuError(f"ADDR and INFO do not name the task in the slot of queue {queue}")
        if not tasks:
            raise NpuError("INFO gives a count of 0 tasks")
        bars = [registers[base + slot.bars + index * WORD_BYTES] for index in range(BARS)]
        self._requests.append(_Request(priority, base + slot.nid, bars, registers[ADDR], words, tasks))

    def _advance(self) -> None:
        if not self._requests:
            return
        request = min(self._requests, key=lambda request: (not request.done, request.priority))
        try:
            memory, offset = self.datapath.dram.at(request.address)
            task = decode(memory.read_bytes(offset, request.words * WORD_BYTES))
            self.datapath.execute(task, request.bars)
            if request.done + 1 < request.tasks and not task["TBE"]:
                raise NpuError(f"it ends the chain, but {request.tasks} tasks were submitted")
        except NpuError as error:
            self._retire(request)
            raise NpuError(f"task {request.done}: {error.message}") from None
        request.done += 1
        request.address, request.words = request.bars[task["TBase"]] + task["NextPointer"], task["NextSize"] + 1
        if request.done == request.tasks:
            self._events.append(self._registers[request.nid_register] >> 8 << 16 | task["TID"])
            self._retire(request)

    def _retire(self, request: _Request) -> None:
        self._requests.remove(request)
        self._registers[request.nid_register] = 0
