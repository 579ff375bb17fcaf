// What the chosen ranks and range of time cost. It follows the text report's rules.
"use strict";

const LEAST_COVERAGE = 0.9; // for a large page to show a row's values on single ranks

/** Ranks, or threads: the things that one bar or point stands for. */
class Units {
  /** `kind` is ranks, busy or threads. */
  constructor(kind, isChosen) {
    const { rank, process, number, isIdle } = profile.threads;
    this.noun = kind === "ranks" ? (profile.hasRanks ? "rank" : "process") : "thread";
    this.ofThread = new Int32Array(rank.length).fill(-1);
    this.firstThreads = [];
    const seen = new Map();
    for (let thread = 0; thread < rank.length; thread++) {
      if (!isChosen[thread] || (kind === "busy" && isIdle[thread])) continue;
      const key = kind === "ranks" ? rank[thread] : thread;
      if (!seen.has(key)) seen.set(key, this.firstThreads.push(thread) - 1);
      this.ofThread[thread] = seen.get(key);
    }
    this.count = this.firstThreads.length;
    const tauName = (thread) => `${rank[thread]}.${process[thread]}.${number[thread]}`;
    this.labels = this.firstThreads.map((thread) =>
      kind === "ranks" ? `${rank[thread]}` : tauName(thread),
    );
  }

  name(unit) {
    return `${this.noun} ${this.labels[unit]}`;
  }

  rank(unit) {
    return profile.threads.rank[this.firstThreads[unit]];
  }

  host(unit) {
    return profile.threads.hostNames[profile.threads.host[this.firstThreads[unit]]];
  }
}

/** A table's chosen rows, summed over slices. Its rows are in order of node, then thread. */
function overSlices(table, isChosen, [first, last]) {
  const { starts, thread, slice } = table;
  const columns = [table.calls, ...table.amounts];
  const sums = columns.map((column) => new Float64Array(column.length));
  const own = { starts: new Int32Array(starts.length), thread: new Int32Array(table.calls.length) };
  let count = 0;
  for (let node = 0; node + 1 < starts.length; node++) {
    for (let row = starts[node], previous = -1; row < starts[node + 1]; row++) {
      const owner = thread ? thread[row] : 0;
      if ((thread && !isChosen[owner]) || (slice && (slice[row] < first || slice[row] > last)))
        continue;
      if (owner !== previous) own.thread[count++] = previous = owner;
      for (let column = 0; column < columns.length; column++)
        sums[column][count - 1] += columns[column][row];
    }
    own.starts[node + 1] = count;
  }
  // Open timers are read one after another, so at a slice's edge they can be a little off.
  for (const sum of sums) for (let row = 0; row < count; row++) if (sum[row] < 0) sum[row] = 0;
  return { ...own, calls: sums[0], amounts: sums.slice(1) };
}

function byNode({ starts }, column) {
  const sums = new Float64Array(tree.nodes.length);
  for (let node = 0; node < sums.length; node++) {
    for (let row = starts[node]; row < starts[node + 1]; row++) sums[node] += column[row];
  }
  return sums;
}

class Selection {
  /** `ranks` is a test or null, and `range` the first and last slice or null. */
  constructor(ranks, range) {
    const { byThread, bySlice, threads } = profile;
    this.isChosen = Uint8Array.from(threads.rank, (rank) => !ranks || ranks(rank));
    this.unplaced = profile.unplaced;
    this.hasAllRanks = this.isChosen.every(Boolean);
    this.range = range ?? [0, profile.slices.length - 1];
    this.units = remembered((kind) => new Units(kind, this.isChosen));
    /** A rank is the sum of its threads. A job without ranks is one sum. */
    this.rankCount = profile.hasRanks ? Math.max(this.units("ranks").count, 1) : 1;
    /** A large page has no slices for single ranks. */
    this.unitsIgnoreRange = Boolean(bySlice && range);
    this.meansIgnoreRange = this.unitsIgnoreRange && !this.hasAllRanks;
    this.own =
      bySlice && this.hasAllRanks ? byThread : overSlices(byThread, this.isChosen, this.range);
    for (let row = 0; row < this.own.starts[1]; row++)
      this.own.calls[row] = threads.isIdle[this.own.thread[row]] ? 0 : 1;
    const summed = bySlice && this.hasAllRanks ? overSlices(bySlice, null, this.range) : this.own;
    this.totals = remembered((metric) => this.#totals(summed, metric));
  }

  /** The start and the end of its range. */
  get seconds() {
    return [profile.slices[this.range[0]][0], profile.slices[this.range[1]][1]];
  }

  /** By node, over all chosen threads. Samples and waits are summed as far as their context. */
  #totals(summed, metric) {
    const [exclusive, calls] = [summed.amounts[metric], summed.calls].map((column) =>
      byNode(summed, column),
    );
    calls[0] = sumOf(this.own.calls.subarray(0, this.own.starts[1]));
    const [inclusive, subcalls] = [exclusive.slice(), new Float64Array(calls.length)];
    for (let node = calls.length - 1; node > 0; node--) {
      const parent = tree.parents[node];
      if (tree.isTimer[node] === tree.isTimer[parent]) inclusive[parent] += inclusive[node];
      if (tree.isTimer[node]) subcalls[parent] += calls[node];
      else if (!tree.isTimer[parent] && tree.site(node).group !== "cause")
        calls[parent] += calls[node];
    }
    // TAU's files may give a timer's totals without saying what it called.
    for (const node of this.unplaced ? tree.nodes.filter((each) => tree.isTimer[each]) : []) {
      for (let row = this.unplaced.starts[node]; row < this.unplaced.starts[node + 1]; row++) {
        if (!this.isChosen[this.unplaced.thread[row]]) continue;
        inclusive[node] += this.unplaced.amounts[metric][row];
        subcalls[node] += this.unplaced.calls[row];
      }
      inclusive[0] = Math.max(inclusive[0], inclusive[node]);
    }
    return { exclusive, inclusive, calls, subcalls };
  }

  /** Over ranks. `measure` is exclusive, inclusive, calls or subcalls. */
  mean(row, measure, metric = state.metric) {
    const values = this.totals(metric)[measure];
    const countsOnce =
      measure === "inclusive" || (measure === "calls" && !tree.isTimer[row.nodes[0]]);
    return sumOf(countsOnce ? row.outermost : row.nodes, (node) => values[node]) / this.rankCount;
  }

  /** What percentages are of. */
  whole(metric = state.metric) {
    return this.totals(metric).inclusive[0] / this.rankCount;
  }

  has(row) {
    return this.mean(row, "inclusive") > 0 || this.mean(row, "calls") > 0;
  }

  addByUnit(sums, units, node, column, sign = 1, { starts, thread } = this.own) {
    for (let row = starts[node]; row < starts[node + 1]; row++) {
      const unit = units.ofThread[thread[row]];
      if (unit >= 0) sums[unit] += sign * column[row];
    }
  }

  byUnit(row, measure, units, metric = state.metric) {
    const sums = new Float64Array(units.count);
    const column = measure === "calls" ? this.own.calls : this.own.amounts[metric];
    for (const node of row.contributors(measure)) this.addByUnit(sums, units, node, column);
    for (const node of this.unplaced && measure === "inclusive" ? row.outermost : []) {
      this.addByUnit(sums, units, node, this.unplaced.amounts[metric], 1, this.unplaced);
    }
    return sums;
  }

  /** How much of a row the single ranks have. It is less than 1 where its small paths were merged. */
  coverage(row, measure, metric = state.metric) {
    if (!profile.bySlice) return 1;
    const { ofThreads, ofSlices } = overWholeRun(measure === "calls" ? -1 : metric);
    const nodes = [...row.contributors(measure)];
    if (measure === "calls" && nodes[0] === 0) return 1;
    const whole = sumOf(nodes, (node) => ofSlices[node]);
    return whole > 0 ? Math.min(sumOf(nodes, (node) => ofThreads[node]) / whole + 1e-4, 1) : 1;
  }
}

/** By node, for a metric, or for calls with -1. */
const overWholeRun = remembered((metric) => {
  const sums = (table) => byNode(table, table.amounts[metric] ?? table.calls);
  return { ofThreads: sums(profile.byThread), ofSlices: sums(profile.bySlice) };
});

/** Merges the statistics of the chosen rows of events by a key; null leaves a row out. */
function mergedEvents(key) {
  const { rows } = profile.events;
  const [first, last] = selection.range;
  const merged = new Map();
  for (let row = 0; row < rows.count.length; row++) {
    const isChosen =
      rows.thread[row] < 0 ? selection.hasAllRanks : selection.isChosen[rows.thread[row]];
    if (!isChosen || (rows.slice && (rows.slice[row] < first || rows.slice[row] > last))) continue;
    const name = key(rows.event[row], rows.node[row], rows.thread[row]);
    if (name === null) continue;
    if (!merged.has(name))
      merged.set(name, { count: 0, sum: 0, spread: 0, min: Infinity, max: -Infinity, mean: 0 });
    const each = merged.get(name);
    const count = rows.count[row];
    const between =
      ((rows.sum[row] / count - each.mean) ** 2 * count * each.count) / (count + each.count);
    each.spread += rows.spread[row] + between;
    each.count += count;
    each.sum += rows.sum[row];
    each.min = Math.min(each.min, rows.min[row]);
    each.max = Math.max(each.max, rows.max[row]);
    each.mean = each.sum / each.count;
    each.deviation = Math.sqrt(Math.max(each.spread, 0) / each.count);
  }
  return merged;
}
