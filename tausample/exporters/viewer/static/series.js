// The layers of stacked charts: parts of wall time, timers, or sampled functions.
"use strict";

const SERIES_COLOURS = 9;
const SERIES_KINDS = ["parts", "timers", "functions"];

// In the order of the profile's parts of wall time.
const PART_COLOURS = ["user", "MPI", "OpenMP", "IO", "kernel", "blocked", "preempted"];
const partColour = (part) => PART_COLOURS[part];

/** A set of layers has `layers`, and for each node the one that it adds to and takes from. */
function partsOfWallTime() {
  const layers = profile.parts.map((name, part) => ({
    name: capitalised(name),
    whole: capitalised(name),
    colour: partColour(part),
    quantity: partQuantity(part),
  }));
  return { layers, metric: 0, addedTo: tree.addedTo, takenFrom: tree.takenFrom };
}

function shownParts() {
  const present = new Set([0, ...tree.addedTo]);
  return [...profile.parts.keys()].filter((part) => present.has(part));
}

/** The costliest rows of a kind over the whole profile, so that a selection changes no colour. */
function costliestLayers(kind) {
  const test = kind === "timers" ? (site) => site.kind === "timer" : isFrame;
  const own = everything.totals(state.metric).exclusive;
  const cost = (row) => sumOf(row.nodes, (node) => own[node]);
  const rows = largestFirst(
    tree.subjects().filter((row) => test(row.site)),
    cost,
  );
  const named = rows.slice(0, SERIES_COLOURS).filter(cost);
  const layers = named.map((row, index) => ({
    ...row.site,
    colour: `series-${index}`,
    quantity: rowQuantity(row),
  }));
  const addedTo = new Uint8Array(tree.nodes.length).fill(255);
  rows.forEach((row, index) =>
    row.nodes.forEach((node) => (addedTo[node] = Math.min(index, named.length))),
  );
  layers.push({ name: "Others", whole: `All other ${kind}`, colour: "others" });
  if (kind === "functions") {
    for (const wait of ["blocked", "preempted"]) {
      for (const node of tree.nodes)
        if (tree.site(node).kind === wait) addedTo[node] = layers.length;
      layers.push({ name: capitalised(wait), whole: capitalised(wait), colour: `${wait}-faint` });
    }
  }
  return { layers, metric: state.metric, addedTo, takenFrom: [] };
}

const hasSamples = () => tree.sites.some(isFrame);
const seriesOf = (kind) => (kind === "parts" ? partsOfWallTime() : costliestLayers(kind));

function seriesSwitch(current, onChange) {
  const choices = [
    ["parts", "Wall time"],
    ["timers", "Timers"],
    ["functions", "Sampled functions"],
  ];
  return segmented("Stack by", choices.slice(0, hasSamples() ? 3 : 2), current, onChange);
}

/** For each layer, an array of `length` that add(sums, node, sign) has filled. */
function layerSums({ layers, addedTo, takenFrom }, length, add) {
  const sums = layers.map(() => new Float64Array(length));
  for (const node of tree.nodes) {
    if (sums[addedTo[node]]) add(sums[addedTo[node]], node, 1);
    if (sums[takenFrom[node]]) add(sums[takenFrom[node]], node, -1);
  }
  return sums.map((each) => each.map((value) => Math.max(value, 0)));
}

function seriesMeans(series) {
  const own = selection.totals(series.metric).exclusive;
  const add = (sums, node, sign) => (sums[0] += (sign * own[node]) / selection.rankCount);
  return layerSums(series, 1, add).map((each) => each[0]);
}

function seriesByUnit(series, units) {
  const column = selection.own.amounts[series.metric];
  return layerSums(series, units.count, (sums, node, sign) =>
    selection.addByUnit(sums, units, node, column, sign),
  );
}

function seriesBySlice(series) {
  const { starts, thread, slice, amounts } = profile.bySlice ?? profile.byThread;
  return layerSums(series, profile.slices.length, (sums, node, sign) => {
    for (let row = starts[node]; row < starts[node + 1]; row++) {
      if (!thread || selection.isChosen[thread[row]])
        sums[slice[row]] += sign * amounts[series.metric][row];
    }
  });
}

/** The layers that have anything, each with its `values`. */
function withValues(series, sums) {
  const layers = series.layers.map((layer, index) => ({ ...layer, values: sums[index] }));
  return layers.filter((layer) => layer.values.some(Boolean));
}
