"""Seeded placement problems, and two judges that share no logic with the solvers: a replay and a brute force."""

import itertools
import math
import random

from npu.passes.solvers.placement.plan import Buffer, Origin, Problem, Step

GRANULE = 2048


def random_problem(seed, steps, cores=1, largest=3, reach=5, spare=1):
    """Weights, several writers and odd sizes, with `spare` granules more than the largest step needs."""
    rng = random.Random(seed)
    buffers, program = [], []

    def new_buffer(clean):
        buffers.append(Buffer(rng.randint(1, largest) * GRANULE - rng.choice([0, 0, 512]), clean))
        return len(buffers) - 1

    for _ in range(steps):
        recent = range(len(buffers))[-reach:]
        reads = rng.sample(recent, min(len(recent), rng.randint(1, 2)))
        if rng.random() < 0.3:
            reads.append(new_buffer(clean=True))
        rewritable = [buffer for buffer in recent if not buffers[buffer].clean]
        written = rng.choice(rewritable) if rewritable and rng.random() < 0.25 else new_buffer(clean=False)
        program.append(Step(tuple(reads), (written,), work=rng.randint(1, 4)))
    needed = max(sum(_granules(buffers[each]) for each in {*step.reads, *step.writes}) for step in program)
    return Problem(buffers, program, (needed + spare) * GRANULE, cores=cores, balance=0.25)


def _granules(buffer):
    return math.ceil(buffer.size / GRANULE)


def replay(plan):
    """Run the plan on labelled granules, check that each step finds its data, and count the objective's bytes."""
    problem = plan.problem
    memory = [[None] * (problem.capacity // GRANULE) for _ in range(problem.cores)]
    version, where, dram, loaded, traffic = {}, {}, {}, set(), 0

    def contents(buffer):
        return [(buffer, version.get(buffer), part) for part in range(_granules(problem.buffers[buffer]))]

    def read(core, buffer):
        return memory[core][where[core, buffer] :][: len(contents(buffer))]

    def write(core, buffer, offset, data):
        assert offset % GRANULE == 0 and 0 <= offset <= problem.capacity - len(data) * GRANULE
        start = where[core, buffer] = offset // GRANULE
        memory[core][start : start + len(data)] = data

    home = {}
    for index, (step, core) in enumerate(zip(problem.steps, plan.cores, strict=True)):
        for move in (move for move in plan.moves if move.step == index):
            write(core, move.buffer, move.offset, read(core, move.buffer))
        for live_range in (live_range for live_range in plan.live_ranges if live_range.first == index):
            buffer = live_range.buffer
            assert live_range.core == core
            assert (live_range.origin in (Origin.LOAD, Origin.RELOAD)) == problem.buffers[buffer].clean
            if live_range.origin in (Origin.NEW, Origin.LOAD):
                assert buffer not in loaded
                loaded.add(buffer)
            else:
                traffic += problem.buffers[buffer].size
            if live_range.origin is Origin.SEND:
                write(core, buffer, live_range.offset, read(home[buffer], buffer))
            else:
                write(
                    core,
                    buffer,
                    live_range.offset,
                    dram[buffer] if live_range.origin is Origin.FILL else contents(buffer),
                )
        for buffer in step.reads + step.writes:
            assert read(core, buffer) == contents(buffer)
        for buffer in step.writes:
            assert home.setdefault(buffer, core) == core
            version[buffer] = index
            write(core, buffer, where[core, buffer] * GRANULE, contents(buffer))
        for spill in (spill for spill in plan.spills if spill.step == index):
            dram[spill.buffer] = read(core, spill.buffer)
            traffic += problem.buffers[spill.buffer].size
    return traffic


def loads(problem, cores):
    return [
        sum(step.work for step, on in zip(problem.steps, cores, strict=True) if on == core)
        for core in range(problem.cores)
    ]


def brute_force(problem, limit, addresses):
    """The least objective over all cores within the work `limit`, all evictions and, if asked, all addresses."""
    best = math.inf
    for rest in itertools.product(range(problem.cores), repeat=len(problem.steps) - 1):
        cores = (0, *rest)
        homes = {(buffer, core) for step, core in zip(problem.steps, cores, strict=True) for buffer in step.writes}
        if max(loads(problem, cores)) > limit or len(homes) > len(dict(homes)):
            continue
        options = [_ways_to_hold(problem, cores, buffer) for buffer in range(len(problem.buffers))]
        for choice in itertools.product(*options):
            cost = sum(cost for cost, _ in choice)
            if cost < best and _fits(problem, [span for _, spans in choice for span in spans], addresses):
                best = cost
    return best


def _ways_to_hold(problem, cores, buffer):
    """Each way to keep or drop the buffer before each use, as its cost and spans of (core, first, last, granules)."""
    size, clean = problem.buffers[buffer]
    uses = [index for index, step in enumerate(problem.steps) if buffer in step.reads + step.writes]
    ways = []
    for keeps in itertools.product([True, False], repeat=len(uses) - 1):
        home, written = cores[uses[0]], uses[0]
        spans = [[home, written, written, _granules(problem.buffers[buffer])]]
        latest, stored, arrivals = {home: spans[0]}, set(), 0
        for use, keep in zip(uses[1:], keeps, strict=True):
            core = cores[use]
            if keep and core in latest:
                latest[core][2] = use
            else:
                if keep and not clean:
                    latest[home][2] = use  # held at home, to be sent
                elif not clean:
                    stored.add(written)
                arrivals += 1
                latest[core] = [core, use, use, spans[0][3]]
                spans.append(latest[core])
            if buffer in problem.steps[use].writes:
                latest, written = {core: latest[core]}, use
        ways.append((size * (arrivals + len(stored)), spans))
    return ways


def _fits(problem, spans, addresses):
    room = problem.capacity // GRANULE
    for core, time, _, _ in spans:
        if sum(size for on, first, last, size in spans if on == core and first <= time <= last) > room:
            return False
    return not addresses or _packs(sorted(spans), [], room)


def _packs(spans, offsets, room):
    if len(offsets) == len(spans):
        return True
    core, first, _, size = spans[len(offsets)]
    taken = [
        (start, start + length)
        for (on, _, last, length), start in zip(spans, offsets, strict=False)
        if on == core and last >= first
    ]
    return any(
        all(offset + size <= start or end <= offset for start, end in taken) and _packs(spans, [*offsets, offset], room)
        for offset in range(room - size + 1)
    )
