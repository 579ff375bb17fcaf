// Works through the steps that layouts.py parsed, with ParaProf's arithmetic.
"use strict";

const LAYOUT_FUNCTIONS = new Map(
  Object.entries({
    ...Object.fromEntries(
      "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sqrt abs ceil floor round sign exp pow min max"
        .split(" ")
        .map((name) => [name, Math[name]]),
    ),
    "+": (a, b) => a + b,
    "-": (a, b) => a - b,
    "*": (a, b) => a * b,
    "/": (a, b) => a / b,
    "^": Math.pow,
    negate: (a) => -a,
    pi: () => Math.PI,
    e: () => Math.E,
    ln: Math.log,
    lg: Math.log2,
    log: (a, base) => (base === undefined ? Math.log10(a) : Math.log(a) / Math.log(base)),
    mod: (a, b) => a % b,
    sum: (...values) => sumOf(values),
    avg: (...values) => sumOf(values) / values.length,
    fact(count) {
      let product = 1;
      for (let factor = 2; factor <= count && product < Infinity; factor++) product *= factor;
      return product;
    },
    combin(all, taken) {
      [all, taken] = [Math.trunc(all), Math.trunc(taken)];
      let ways = taken >= 0 && taken <= all ? 1 : 0;
      for (let step = 0; step < Math.min(taken, all - taken) && ways < Infinity; step++)
        ways = (ways * (all - step)) / (step + 1);
      return Math.round(ways);
    },
  }),
);

/** The same numbers at each redraw, so that points stay where they are. */
function repeatableRandom() {
  const modulus = 2 ** 31 - 1;
  let last = 123456789;
  return () => (last = (last * 48271) % modulus) / modulus;
}

/** A thread's value, or else the run's, or else 0. */
function layoutMetadata(key, units) {
  const entry = profile.threads.metadata.find((each) => each.name === key);
  const ofRun = entry?.values.length === 1 ? entry.values[0] : null;
  return units.firstThreads.map(
    (thread) => asNumber(entry?.values[entry.indices[thread]] ?? ofRun) || 0,
  );
}

/** Columns unit, x, y, z and color. `events` has four arrays, with a value for each unit. */
function laidOut(layout, units, events, axisSizes) {
  const { rank, process, number } = profile.threads;
  const each = (value) => Float64Array.from(units.firstThreads, value);
  const variables = new Map(
    Object.entries({
      rank: each((_, unit) => unit),
      maxrank: each(() => units.count),
      node: each((thread) => rank[thread]),
      context: each((thread) => process[thread]),
      thread: each((thread) => number[thread]),
      color: events[3],
    }),
  );
  [..."xyz"].forEach((name, index) =>
    variables.set(
      `axisdim${name}`,
      each(() => axisSizes[index]),
    ),
  );
  events.forEach((values, index) => {
    const found = statistics(values);
    variables.set(
      `event${index}.val`,
      values.map((value) => value || 0),
    );
    for (const part of ["min", "max", "mean"])
      variables.set(
        `event${index}.${part}`,
        each(() => found[part] || 0),
      );
  });

  const random = repeatableRandom();
  for (const [variable, steps] of layout.assignments) {
    const stack = [];
    for (const [kind, what, count] of steps) {
      if (kind === "number") stack.push(new Float64Array(units.count).fill(what));
      else if (kind === "variable") stack.push(variables.get(what));
      else if (kind === "metadata") stack.push(layoutMetadata(what, units));
      else {
        const operands = stack.splice(stack.length - count);
        const work = what === "rand" ? random : LAYOUT_FUNCTIONS.get(what);
        stack.push(each((_, unit) => work(...operands.map((operand) => operand[unit]))));
      }
    }
    variables.set(variable, stack[0]);
  }
  const column = (name) =>
    layout.points.flatMap((point) =>
      Array.from(variables.get(name + point) ?? variables.get(name)),
    );
  return {
    unit: layout.points.flatMap(() => [...units.labels.keys()]),
    axes: [..."xyz"].map(column),
    color: column("color"),
  };
}

const layoutUses = (layout, prefix) =>
  layout.assignments.some(([, steps]) =>
    steps.some(([kind, name]) => kind === "variable" && name.startsWith(prefix)),
  );
const layoutSets = (layout, pattern) =>
  layout.assignments.some(([variable]) => pattern.test(variable));
