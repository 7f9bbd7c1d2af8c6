"""Random stream programs, judged by the simulator and by a model that shares nothing with it.

The model has no clocks: it keeps sets of earlier operations, and compares them pair by pair.
RANDOM_PROGRAMS says how many to run.
"""

import collections
import ctypes
import os
import random
from dataclasses import dataclass, field

import pytest
import torch
from accel_simulate.hazard_records import HazardRecords

DEVICES = 2
STREAMS_EACH = 3
ELEMENTS = 16
STEPS = 60
HOST = "host"


@dataclass
class Buffer:
    tensor: torch.Tensor
    home: object = None
    # It tells apart the allocations that had the same address.
    owner: object = field(default_factory=object)
    recorded: set = field(default_factory=set)


Use = collections.namedtuple("Use", "address elements writes owner")


class Model:
    def __init__(self):
        self.uses = []
        self.before = collections.defaultdict(frozenset)
        self.awaited_by_allocator = set()
        self.hazards = set()
        self.prevented = 0

    def record(self, actor):
        return self.before[actor] | self.before[HOST]

    def wait(self, actor, event):
        self.before[actor] |= event

    def touch(self, actor, buffer, part, writes):
        use = Use(
            buffer.tensor.data_ptr(), set(range(ELEMENTS)[part]), writes, buffer.owner
        )
        before = self.record(actor)
        for number, earlier in enumerate(self.uses):
            shares = earlier.address == use.address and earlier.elements & use.elements
            if number in before or not shares or not (writes or earlier.writes):
                continue
            if number in self.awaited_by_allocator:
                self.prevented += 1
            elif actor == HOST:
                self.hazards.add("host-write" if writes else "host-read")
            else:
                self.hazards.add(
                    "stream-race" if earlier.owner is use.owner else "block-reuse"
                )
        self.before[actor] = before | {len(self.uses)}
        self.uses.append(use)

    def free(self, buffer):
        """The memory is reused only after the work that the recorded streams have now."""
        for stream in buffer.recorded - {buffer.home}:
            self.awaited_by_allocator |= {
                number
                for number in self.record(stream)
                if self.uses[number].address == buffer.tensor.data_ptr()
            }


class Program:
    def __init__(self, seed, streams):
        self.random = random.Random(seed)
        self.streams = streams
        self.model = Model()
        self.pinned = Buffer(torch.zeros(ELEMENTS).pin_memory())
        self.buffers = [[self.allocate(own[0]) for _ in range(2)] for own in streams]
        self.events = [[torch.cuda.Event() for _ in range(2)] for _ in streams]
        self.records = collections.defaultdict(frozenset)

    @staticmethod
    def allocate(stream):
        with torch.cuda.stream(stream):
            return Buffer(torch.empty(ELEMENTS, device=stream.device), stream)

    def step(self):
        # Most steps are on one device, so that they meet often.
        self.device = self.random.choice([0, 0, 0, 1])
        self.stream = self.random.choice(self.streams[self.device])
        self.buffer = self.random.choice(self.buffers[self.device])
        count, stride = self.random.randint(1, 4), self.random.randint(1, 2)
        start, other = self.random.randrange(8), self.random.randrange(ELEMENTS - count)
        self.part = slice(start, start + count * stride, stride)
        self.other_part = slice(other, other + count)
        steps = [self.write, self.read, self.upload, self.download, self.use_on_host]
        steps += [
            self.copy_to_peer,
            self.record_stream,
            self.reallocate,
            self.hand_over,
        ]
        steps += [self.record, self.wait] * 3 + [self.query, self.synchronize]
        with torch.cuda.stream(self.stream):
            self.random.choice(steps)()

    def write(self):
        self.buffer.tensor[self.part].zero_()
        self.model.touch(self.stream, self.buffer, self.part, True)

    def read(self):
        self.buffer.tensor[self.part].cpu()
        self.model.touch(self.stream, self.buffer, self.part, False)
        self.model.wait(HOST, self.model.record(self.stream))

    def copy(self, target, target_part, source, source_part):
        target.tensor[target_part].copy_(source.tensor[source_part], non_blocking=True)
        self.model.touch(self.stream, source, source_part, False)
        self.model.touch(self.stream, target, target_part, True)

    def upload(self):
        self.copy(self.buffer, self.part, self.pinned, self.other_part)

    def download(self):
        self.copy(self.pinned, self.other_part, self.buffer, self.part)

    def use_on_host(self):
        writes = self.random.random() < 0.5
        (torch.Tensor.zero_ if writes else torch.clone)(
            self.pinned.tensor[self.other_part]
        )
        self.model.touch(HOST, self.pinned, self.other_part, writes)

    def copy_to_peer(self):
        peer = self.random.choice(self.streams[1 - self.device])
        target = self.random.choice(self.buffers[1 - self.device])
        self.model.wait(self.stream, self.model.record(peer))
        with torch.cuda.stream(peer):
            self.copy(target, self.other_part, self.buffer, self.part)
        self.model.wait(peer, self.model.record(self.stream))

    def record_stream(self, stream=None):
        self.buffer.tensor.record_stream(stream or self.stream)
        self.buffer.recorded.add(stream or self.stream)

    def reallocate(self, stream=None):
        self.model.free(self.buffer)
        self.buffer.tensor = None
        vars(self.buffer).update(vars(self.allocate(stream or self.stream)))

    def hand_over(self):
        """The case that record_stream exists for, which chance would seldom produce."""
        home = self.buffer.home
        self.stream.wait_stream(home)
        self.model.wait(self.stream, self.model.record(home))
        self.write()
        if self.model.hazards:
            return
        self.record_stream(
            self.random.choice([self.stream] * 8 + self.streams[self.device])
        )
        self.reallocate(home)
        self.stream = home
        with torch.cuda.stream(home):
            self.write()

    def record(self):
        event = self.random.choice(self.events[self.device])
        event.record(self.stream)
        self.records[event] = self.model.record(self.stream)

    def any_event(self):
        return self.random.choice(self.events[self.random.choice([self.device, 0, 1])])

    def wait(self):
        event = self.any_event()
        self.stream.wait_event(event)
        self.model.wait(self.stream, self.records[event])

    def query(self):
        event = self.any_event()
        if any(event.query() for _ in range(self.random.randint(1, 12))):
            self.model.wait(HOST, self.records[event])

    def synchronize(self):
        event, own = self.any_event(), self.streams[self.device]
        wait, records = self.random.choice(
            [
                (event.synchronize, [self.records[event]]),
                (self.stream.synchronize, [self.model.record(self.stream)]),
                (torch.cuda.synchronize, [self.model.record(stream) for stream in own]),
            ]
        )
        wait()
        self.model.wait(HOST, frozenset().union(*records))


@pytest.fixture
def records():
    """The plug-in would fail the test for each hazard, so this takes them in its place."""
    records = HazardRecords()
    records.watch(True)
    yield records
    records.close()


def test_the_verdict_is_the_models_at_every_step(records):
    streams = [
        [torch.cuda.default_stream(device)]
        + [torch.cuda.Stream(device) for _ in range(STREAMS_EACH - 1)]
        for device in range(DEVICES)
    ]
    counts = collections.Counter()
    for seed in range(int(os.environ.get("RANDOM_PROGRAMS", "300"))):
        ctypes.CDLL(None).accel_start_afresh()
        program = Program(seed, streams)
        for step in range(STEPS):
            program.step()
            hazards = records.take_new()
            records.settle(hazards, "expected")
            found = {hazard["kind"] for hazard in hazards}
            assert found <= program.model.hazards, (seed, step)
            assert bool(found) == bool(program.model.hazards), (seed, step)
            if found:
                break
        counts.update(found or ["clean"], prevented=program.model.prevented)
    print(dict(counts))
    assert len(+counts) == 6
