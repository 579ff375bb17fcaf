"""Tables of the collector that must not grow with the length of a run."""

from tausample.bpf.kernel.symbols import KernelSymbols
from tausample.sampler.sources.samples.generations import Generations

SECOND = 10**9


def test_generations_are_kept_for_living_and_lately_ended_programs():
    generations, most = Generations(), 0
    idle = generations.add(0, ["idle"])
    for number in range(2, 20_000):
        busy = generations.add(1, ["busy"])
        short = [generations.add(number, [number]) for _ in range(2)]
        generations.retire(number, now=number * SECOND // 10)
        most = max(most, len(generations))
    assert most < 200
    assert [generations.mappings_of(each) for each in (idle, busy, *short, 3)] == [
        ["idle"],
        ["busy"],
        [number],
        [number],
        [],
    ]


def test_the_kernels_symbols_keep_one_entry_for_a_function_and_not_for_an_address():
    symbols = KernelSymbols(b"ffffffff81000000 t first\nffffffff81001000 t second\n")
    found = [symbols.function_at(0xFFFFFFFF81000000 + offset) for offset in range(0x2000)]
    assert [each.name for each in found] == ["first"] * 0x1000 + ["second"] * 0x1000
    assert len(set(map(id, found))) == 2
