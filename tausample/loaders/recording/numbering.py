"""Numbers a recording's MPI worlds, ranks and processes, and puts its files on one clock."""

import functools
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tausample.catalog.events import EventType
from tausample.recording.reader import CollectorFile
from tausample.recording.schema import Header, Process
from tausample.text import launchers

NO_WORLD = -1  # the world and the world rank of a launcher
_MOST_SECONDS_APART = 4e9  # in nanoseconds, this and a run's length still fit 64 bits
_SLURM_RANK = "SLURM_PROCID"
_SLURM_SIZES = ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
# By the variable that gives a rank: those that give its world's size.
_SIZE_VARIABLES = {
    "OMPI_COMM_WORLD_RANK": ("OMPI_COMM_WORLD_SIZE",),
    "PMI_RANK": ("PMI_SIZE",),
    "FLUX_TASK_RANK": ("FLUX_JOB_SIZE",),
    _SLURM_RANK: _SLURM_SIZES,
}
# Slurm's step numbers from here on are of a job's own shell, and of other things that are no step.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0

ProcessKey = tuple[int, int]  # a file's index, and a process's id in that file


class RankId(NamedTuple):
    """Which rank a process belongs to, and which of that rank's processes it is."""

    rank: int  # numbered on through the worlds, and then through the launchers
    process: int  # 0 for the rank itself, then its descendants in starting order
    is_launcher: bool
    world: int  # from 0 in starting order
    world_rank: int  # in that world's MPI_COMM_WORLD


class Job(NamedTuple):
    """Open MPI's name for a world."""

    launch: str
    number: int  # 1 for the launch's own world, and then one more for each spawn


class World(NamedTuple):
    """One MPI_COMM_WORLD: a launch, or the processes that one MPI_Comm_spawn started."""

    first_rank: int  # `RankId.rank` of its world rank 0
    stated_size: int | None  # as its processes' environment gives it
    seen: frozenset[int]  # the world ranks that the recording has
    job: Job | None = None

    @property
    def size(self) -> int:
        """How many numbers it takes up, which includes those of its missing ranks."""
        return max(self.stated_size or 0, max(self.seen) + 1)


@dataclass(frozen=True)
class Numbering:
    """The numbers of all a recording's processes."""

    ids: dict[ProcessKey, RankId]
    worlds: list[World]  # empty if the job has no ranks

    @property
    def has_ranks(self) -> bool:
        return bool(self.worlds)

    @functools.cached_property
    def _by_job(self) -> dict[Job | None, int]:
        """Each job's world. Two launches can get the same name, and then both are left out."""
        counts = Counter(world.job for world in self.worlds)
        return {w.job: index for index, w in enumerate(self.worlds) if counts[w.job] == 1}

    def _world_of_job(self, own_world: int, number: int) -> int:
        """Returns the world that has this number in the launch of `own_world`, or NO_WORLD."""
        own = self.worlds[own_world].job if 0 <= own_world < len(self.worlds) else None
        if own is None or own not in self._by_job:
            return NO_WORLD
        return self._by_job.get(Job(own.launch, number), NO_WORLD)

    def rank_of_peer(self, world: int, peer: int, job: int | None = None) -> int | None:
        """Returns the rank in the recording that a process of `world` knows as `peer` of `job`.

        That is None if the job was not recorded, or if the number would be another world's, as it
        can be when a world of unknown size lacks its last ranks. A process outside the worlds has
        no peers that are ranks, unless there is no other world to confuse them with.
        """
        if job is not None:
            world = self._world_of_job(world, job)
        elif len(self.worlds) < 2:
            return peer
        is_last = world == len(self.worlds) - 1
        if world == NO_WORLD or (peer >= self.worlds[world].size and not is_last):
            return None
        return self.worlds[world].first_rank + peer

    def event_in_recording(self, event: EventType, world: int) -> EventType | None:
        """Returns the type of an event of `world`, with any peer numbered on through the worlds.

        That is None if the peer cannot be numbered.
        """
        others = dict(event.attributes)
        peer, job = others.pop("peer", None), others.pop("job", None)
        if not isinstance(peer, int) or isinstance(job, str):
            return event
        rank = self.rank_of_peer(world, peer, job)
        return None if rank is None else EventType(event.kind, event.unit, others | {"peer": rank})


def clock_lead(header: Header, reference: Header) -> float:
    """Returns how many seconds one collector's clock is ahead of the reference's.

    That is 0 if the difference lies within the error of measuring it, because such clocks are
    probably closer than the measurement says.
    """
    if header.host == reference.host or None in (header.clock_offset, reference.clock_offset):
        return 0
    lead = (header.clock_offset or 0) - (reference.clock_offset or 0)
    uncertainty = (header.clock_uncertainty or 0) + (reference.clock_uncertainty or 0)
    if header.ntp_error is not None and reference.ntp_error is not None:
        is_explained = abs(lead) <= uncertainty + header.ntp_error + reference.ntp_error
        if is_explained and header.ntp_error + reference.ntp_error < uncertainty:
            return 0
    return lead if abs(lead) > uncertainty else 0


def start_offsets(files: Sequence[CollectorFile]) -> list[int]:
    """Returns how many nanoseconds after the first collector each one began, on one clock."""
    headers = [file.header for file in files if file.header]
    if not headers:
        return [0] * len(files)
    reference = min(headers, key=lambda each: (each.clock_uncertainty or math.inf, each.host))
    starts = [
        file.header.started - clock_lead(file.header, reference) if file.header else None
        for file in files
    ]
    first = min(start for start in starts if start is not None)
    leads = (0 if start is None else start - first for start in starts)
    return [round(min(lead, _MOST_SECONDS_APART) * 1e9) for lead in leads]


def _in_starting_order(files: Sequence[CollectorFile]) -> dict[ProcessKey, Process]:
    offsets = start_offsets(files)
    starts = sorted(
        (offsets[index] + process.start, index, process.id)
        for index, file in enumerate(files)
        for process in file.processes.values()
    )
    return {(index, id): files[index].processes[id] for _, index, id in starts}


def _specificities(files: Sequence[CollectorFile]) -> dict[str | None, int]:
    """Orders the variables that gave any process its rank; the most specific gets the most."""
    used = {process.rank_variable for file in files for process in file.processes.values()}
    known = [name for file in files if file.header for name in file.header.rank_variables]
    in_order = dict.fromkeys([*known, *sorted(filter(None, used), reverse=True)])
    return {name: -position for position, name in enumerate(in_order) if name in used}


def _ancestors(
    keys: Sequence[ProcessKey], processes: Mapping[ProcessKey, Process]
) -> set[ProcessKey]:
    found: set[ProcessKey] = set()
    for index, id in keys:
        while (parent := processes[index, id].parent) is not None:
            if (index, parent) in found or (index, parent) not in processes:
                break
            found.add((index, id := parent))
    return found


def _processes_by_world(
    files: Sequence[CollectorFile], processes: Mapping[ProcessKey, Process]
) -> list[list[ProcessKey]]:
    """Returns the processes of each world, and the worlds too, in starting order.

    A launcher can have a rank as well: inside a Slurm step, mpirun has a SLURM_PROCID. So a world
    is left out if it only encloses another one's launch. That shows in its ranks' variable being
    less specific, or Slurm's; a world that has spawned another has the same variable as that one.
    """
    specificity = _specificities(files)
    highest = max(specificity.values(), default=0)
    joined = {index for index, file in enumerate(files) if file.header and file.header.joined}
    worlds: dict[str | None, list[ProcessKey]] = defaultdict(list)
    levels: dict[str | None, int] = {}  # by world: the specificity of its best variable
    for key, process in processes.items():
        if process.rank is None or process.rank_variable not in specificity:
            continue
        level = specificity[process.rank_variable]
        # Without worlds, any variable but the recording's most specific one is a launcher's.
        is_outranked = level < highest and process.world is None
        # In a batch script, srun itself has the script's SLURM_PROCID.
        is_in_script = process.rank_variable == _SLURM_RANK and joined and key[0] not in joined
        if not (is_outranked or is_in_script):
            worlds[process.world].append(key)
            levels[process.world] = max(level, levels.get(process.world, level))
    enclosing = set()
    for world, keys in worlds.items():
        for outer in (processes[key] for key in _ancestors(keys, processes)):
            if outer.rank is None or outer.world == world or outer.world not in levels:
                continue
            if levels[outer.world] < levels[world] or outer.rank_variable == _SLURM_RANK:
                enclosing.add(outer.world)
        # Ranks that have joined from other nodes descend from the command, though no file says so.
        has_command = any(processes[key].parent is None and key[0] not in joined for key in keys)
        if has_command and joined and levels[world] < highest:
            enclosing.add(world)
    return [keys for world, keys in worlds.items() if world not in enclosing]


def _singletons(
    processes: Mapping[ProcessKey, Process], by_world: Sequence[Sequence[ProcessKey]]
) -> dict[ProcessKey, list[ProcessKey]]:
    """Returns each process outside the worlds that has started MPI, with its helpers after it.

    Its helpers are the descendants of its own program, and not those of a shell that has exec'd
    it. Launchers stay launchers, and so does a rank whose environment was not read in time.
    """
    in_worlds = {key for keys in by_world for key in keys}
    found: dict[ProcessKey, list[ProcessKey]] = {}
    owners: dict[ProcessKey, ProcessKey] = {}
    for key, process in processes.items():
        if key in in_worlds or launchers.is_launcher(process.executable):
            continue
        above = key[0], -1 if process.parent is None else process.parent
        owner, parent = owners.get(above), processes.get(above)
        if owner and process.start >= (processes[owner].mpi_since or 0):
            owners[key] = owner
            found[owner].append(key)
        elif process.mpi_since is not None and not (parent and _starts_ranks(parent)):
            owners[key], found[key] = key, [key]
    return found


def _starts_ranks(process: Process) -> bool:
    """Whether its children are ranks. Those of salloc are a job's shell."""
    is_salloc = os.path.basename(process.executable) == "salloc"
    return launchers.is_launcher(process.executable) and not is_salloc


def _is_jobs_shell(process: Process) -> bool:
    """Whether it is a batch script, which has rank 0 and the job's size whatever it runs."""
    environment = process.environment
    step = environment.get("SLURM_STEP_ID", "")
    is_step = step.isdecimal() and len(step) < 11 and int(step) < _FIRST_SPECIAL_STEP
    return process.rank_variable == _SLURM_RANK and "SLURM_JOB_ID" in environment and not is_step


def _size_in_environment(process: Process) -> int:
    environment, names = process.environment, _SIZE_VARIABLES.get(process.rank_variable or "", ())
    # PMIx and Cray's PMI give only a rank. Where that is Flux's or Slurm's, so is the size.
    if process.rank_variable in ("PMIX_RANK", "PMI_RANK", "PALS_RANKID"):
        for outer in ("FLUX_TASK_RANK", _SLURM_RANK):
            if environment.get(outer) == str(process.rank):
                names += _SIZE_VARIABLES[outer]
    values = (environment.get(name, "").strip() for name in names)
    return next((int(value) for value in values if value.isdecimal() and len(value) < 10), 0)


def _stated_size(keys: Sequence[Process]) -> int | None:
    ran_srun = any(os.path.basename(each.executable) == "srun" for each in keys)
    sizes = (_size_in_environment(each) for each in keys if ran_srun or not _is_jobs_shell(each))
    return max(sizes, default=0) or None


def _job_in_environment(process: Process) -> Job | None:
    if process.rank_variable != "OMPI_COMM_WORLD_RANK":
        return None
    namespace = process.environment.get("PMIX_NAMESPACE", "")
    if re.fullmatch("[0-9]{1,10}", namespace):  # before Open MPI 5: 16 bits for each part
        launch, number = divmod(int(namespace), 1 << 16)
        return Job(str(launch), number)
    match = re.fullmatch("(.+)@([0-9]{1,9})", namespace)
    return Job(match[1], int(match[2])) if match else None


def _jobs(
    worlds: Sequence[Sequence[ProcessKey]], processes: Mapping[ProcessKey, Process]
) -> list[Job | None]:
    """Returns Open MPI's name for each world, where it is known.

    A singleton's environment has no name. But it is the first job of the launch that descends from
    it, unless that launch has a first job of its own.
    """
    jobs = [
        next(filter(None, (_job_in_environment(processes[key]) for key in keys)), None)
        for keys in worlds
    ]
    unnamed = {key: index for index, keys in enumerate(worlds) if not jobs[index] for key in keys}
    for keys, job in zip(worlds, list(jobs), strict=True) if unnamed else ():
        if job and job.number == 2 and Job(job.launch, 1) not in jobs:
            above = {unnamed[key] for key in _ancestors(keys, processes) if key in unnamed}
            if len(above) == 1:
                jobs[above.pop()] = Job(job.launch, 1)
    return jobs


def number_processes(files: Sequence[CollectorFile]) -> Numbering:
    """Numbers the worlds in starting order, their ranks one after another, and then the launchers.

    Beside other worlds, a singleton is a world of one rank. In a job without ranks, each process
    stands for a rank of world 0. The files' outlines will do.
    """
    processes = _in_starting_order(files)
    ids: dict[ProcessKey, RankId] = {}
    worlds: list[World] = []
    next_rank = 0
    by_world = _processes_by_world(files, processes)
    singletons = _singletons(processes, by_world) if by_world else {}
    offsets = start_offsets(files)

    def start_of(keys: Sequence[ProcessKey]) -> int:
        first = processes[keys[0]]
        since = first.mpi_since if keys[0] in singletons else None
        return offsets[keys[0][0]] + (since or first.start)

    by_world = sorted([*by_world, *singletons.values()], key=start_of)
    for keys, job in zip(by_world, _jobs(by_world, processes), strict=True):
        in_rank: Counter[int] = Counter()
        is_singleton = keys[0] in singletons  # any rank that it has is that of a batch script
        for key in keys:
            world_rank = 0 if is_singleton else processes[key].rank or 0
            ids[key] = RankId(
                rank=next_rank + world_rank,
                process=in_rank[world_rank],
                is_launcher=False,
                world=len(worlds),
                world_rank=world_rank,
            )
            in_rank[world_rank] += 1
        stated_size = 1 if is_singleton else _stated_size([processes[key] for key in keys])
        worlds.append(World(next_rank, stated_size, frozenset(in_rank), job))
        next_rank += worlds[-1].size
    for rank, key in enumerate([key for key in processes if key not in ids], next_rank):
        if worlds:
            ids[key] = RankId(rank, 0, is_launcher=True, world=NO_WORLD, world_rank=NO_WORLD)
        else:
            ids[key] = RankId(rank, 0, is_launcher=False, world=0, world_rank=rank)
    return Numbering(ids, worlds)
