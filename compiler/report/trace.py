"""The engines' timeline in Chrome's trace format, which Perfetto opens."""

import json

from npu.compiler.report.timeline import Timeline
from npu.passes.analysis.timing import CALL

_MICROSECONDS = 1e6
_HOST = "host"


def format_trace(timeline: Timeline, target: str) -> str:
    schedule = timeline.schedule
    engines = [_HOST, *sorted({event.engine for event in timeline.events})]
    threads = {engine: thread for thread, engine in enumerate(engines, 1)}

    def span(name: str, engine: str, start: float, end: float, **details: object) -> dict[str, object]:
        # Both ends are rounded, so that spans which touch do not come to overlap.
        start, end = round(start * _MICROSECONDS, 3), round(end * _MICROSECONDS, 3)
        where = {"pid": 1, "tid": threads[engine], "ts": start, "dur": round(end - start, 3)}
        return {"ph": "X", "name": name, **where, "args": details}

    entries: list[dict[str, object]] = [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": f"{target} (modelled)"}},
        *(
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": threads[each], "args": {"name": each}}
            for each in engines
        ),
        *([span(CALL, _HOST, 0, schedule.busy[CALL])] if schedule.busy[CALL] else []),
    ]
    for event, start, end in zip(timeline.events, schedule.starts, schedule.ends, strict=True):
        turns = {"turns": event.steps} if event.steps > 1 else {}
        if event.is_transfer:
            entries.append(
                span(f"{event.name} {event.node}", event.engine, start, end, ddr_bytes=event.dram_bytes, **turns)
            )
        else:
            entries.append(span(event.node, event.engine, start, end, op=event.name, macs=event.macs, **turns))
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": entries}, separators=(",", ":")) + "\n"
