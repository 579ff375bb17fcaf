// Where the 3D view puts ranks: by topology, by four events, or by a layout.
"use strict";

const SCATTER_PLOT = { name: "Scatter plot of four events" };
const CELL_FILL = 0.8; // of the distance between places, for the points that share one

function arrangements() {
  return [...profile.layouts, ...profile.threads.topologies, SCATTER_PLOT];
}

/** Which of the four events an arrangement reads. The last one is the colour. */
function eventsUsed(arrangement) {
  const isUsed = (index) =>
    arrangement === SCATTER_PLOT ||
    (arrangement.points && layoutUses(arrangement, `event${index}.`));
  return [0, 1, 2].filter(isUsed);
}

/** Those that share a place become a small block there. */
function spreadOut(axes) {
  const drawn = axes.map((values) => values.slice());
  const groups = [
    ...groupedBy(axes[0].keys(), (point) => axes.map((values) => values[point]).join()).values(),
  ];
  const side = Math.ceil(Math.cbrt(statistics(groups.map((group) => group.length)).max) - 1e-9);
  for (const group of side > 1 ? groups : []) {
    group.forEach((point, at) =>
      drawn.forEach((values, dimension) => {
        values[point] +=
          CELL_FILL * (((Math.floor(at / side ** dimension) % side) + 0.5) / side - 0.5);
      }),
    );
  }
  return drawn;
}

/** So that sin(pi()) lies in the plane of 0. */
function withoutRoundingErrors(axes) {
  const largest = statistics(axes.flat().map(Math.abs)).max;
  return axes.map((values) =>
    values.map((value) => (Math.abs(value) < largest * 1e-13 ? 0 : Number(value.toPrecision(13)))),
  );
}

/** Columns unit, color, `axes` to filter by, and `drawn` to plot; and the axes' titles. */
function arranged(arrangement, units, events, axisSizes) {
  const [unit, color] = [[...units.labels.keys()], Array.from(events[3].values)];
  if (arrangement.axes) {
    const axes = arrangement.axes.map((values) =>
      units.firstThreads.map((thread) => values[thread]),
    );
    return {
      unit,
      color,
      axes,
      drawn: spreadOut(axes),
      titles: arrangement.titles,
      keepsShape: true,
    };
  }
  if (arrangement === SCATTER_PLOT) {
    const axes = events.slice(0, 3).map(({ values }) => Array.from(values));
    return { unit, color, axes, drawn: axes, titles: events.slice(0, 3).map(({ name }) => name) };
  }
  const points = laidOut(
    arrangement,
    units,
    events.map(({ values }) => values),
    axisSizes,
  );
  const sets = (pattern) => layoutSets(arrangement, pattern);
  const keepsShape = !sets(/^restrictdim$/) && !eventsUsed(arrangement).length;
  if (keepsShape) points.axes = withoutRoundingErrors(points.axes);
  return {
    ...points,
    drawn: points.axes,
    titles: [..."xyz"],
    keepsShape,
    hasOwnColour: sets(/^color\d*$/),
  };
}

/** The slices along an axis, each a least and a greatest value: its planes, or else equal slabs. */
function slicesAlong(values) {
  const [MOST_PLANES, SLABS] = [128, 20];
  const { min, max } = statistics(values);
  const tolerance = (max - min) * 1e-9;
  const planes = [];
  for (const value of Float64Array.from(values.filter(Number.isFinite)).sort()) {
    if (planes.length && value - planes.at(-1)[0] <= tolerance) planes.at(-1)[1] = value;
    else planes.push([value, value]);
  }
  const edge = (step) => (step === SLABS ? max : min + ((max - min) * step) / SLABS);
  return planes.length <= MOST_PLANES
    ? planes
    : Array.from({ length: SLABS }, (_, step) => [edge(step), edge(step + 1)]);
}
