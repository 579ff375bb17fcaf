// Anything that has a number for each rank: a row of the tree, a part of wall time, an event, metadata.
"use strict";

const ROW_MEASURES = [
  ["exclusive", "Exclusive"],
  ["inclusive", "Inclusive"],
  ["calls", "Calls"],
];
const EVENT_MEASURES = [
  ["mean", "Mean"],
  ["sum", "Total"],
  ["count", "Count"],
  ["min", "Min"],
  ["max", "Max"],
  ["deviation", "Std. dev."],
];
const PLAIN_UNITS = { text: anyNumber, scale: 1, axis: "" };

/** Away from its place in a tree, a row has to say which part of a function's cost it is. */
function namesOf({ site, callee, isOnePath }) {
  if (callee) {
    return {
      name: `${callee.name} under ${site.name}`,
      whole: `${callee.whole} under ${site.whole}`,
    };
  }
  const kind = isWait(site) || site.kind === "context" ? ` [${site.kind}]` : "";
  const path = isOnePath ? ", on one call path" : "";
  return { name: site.name + kind + path, whole: site.whole + path };
}

/** Each quantity has a name, a whole name, measures, and values(measure, units). */
const rowQuantity = remembered((row) => ({
  ...namesOf(row),
  row,
  measures: ROW_MEASURES,
  shownIn: (measure) =>
    measure === "calls" ? { ...PLAIN_UNITS, axis: "calls" } : unitsOf(state.metric),
  values(measure, units) {
    const isKnown = selection.coverage(row, measure) >= LEAST_COVERAGE;
    return isKnown
      ? selection.byUnit(row, measure, units)
      : new Float64Array(units.count).fill(NaN);
  },
}));

const partQuantity = remembered((part) => ({
  name: `${capitalised(profile.parts[part])} time`,
  whole: `Wall time that is ${profile.parts[part]}`,
  measures: [["time", "Time"]],
  shownIn: () => unitsOf(0),
  values: (_, units) => seriesByUnit(partsOfWallTime(), units)[part],
}));

/** The key is an event, or "event node" for one context of it. */
const eventQuantity = remembered((key) => {
  const [wanted, context] = String(key).split(" ").map(Number);
  const name = eventName(wanted, context ?? -1);
  return {
    name,
    whole: name,
    isEvent: true,
    addsUp: profile.events.addsUp[wanted],
    measures: EVENT_MEASURES.filter(([each]) => each !== "sum" || profile.events.addsUp[wanted]),
    shownIn: () => PLAIN_UNITS,
    values(measure, units) {
      const isMeant = (event, node, thread) =>
        event === wanted && node === (context ?? node) && thread >= 0;
      const merged = mergedEvents((event, node, thread) =>
        isMeant(event, node, thread) ? units.ofThread[thread] : null,
      );
      const absent = measure === "count" || measure === "sum" ? 0 : NaN;
      return Float64Array.from(units.labels, (_, unit) => merged.get(unit)?.[measure] ?? absent);
    },
  };
});

const timersByName = remembered(() =>
  groupedBy(tree.sites, (site) => (site.kind === "timer" ? site.name : null)),
);

/** A timer's short name, unless another has it too, as C++'s overloads do. */
function distinctName(site) {
  const others = (timersByName().get(site.name) ?? []).filter(({ whole }) => whole !== site.whole);
  if (!others.length) return site.name;
  const signature = ({ whole }) => whole.replace(/ \[\{.*/, "");
  const isEnough = others.every((other) => signature(other) !== signature(site));
  return isEnough ? signature(site) : `${signature(site)} ${site.place}`;
}

function eventName(event, node) {
  const timers = [];
  for (; node > 0 || (node === 0 && !timers.length); node = tree.parents[node])
    timers.unshift(distinctName(tree.site(node)));
  return profile.events.names[event] + (timers.length ? ` : ${timers.join(" => ")}` : "");
}

const asNumber = (text) =>
  /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i.test(text ?? "") ? Number(text) : NaN;

const metadataQuantity = remembered((entry) => ({
  name: entry.name,
  whole: entry.name,
  measures: [["value", "Value"]],
  shownIn: () => PLAIN_UNITS,
  values: (_, units) =>
    Float64Array.from(units.firstThreads, (thread) =>
      asNumber(entry.values[entry.indices[thread]]),
    ),
}));

/** The rows that have most of the metric to themselves, as the first things to look at. */
function costliest(test, measure = "exclusive") {
  const rows = tree.subjects().filter((row) => test(row.site) && selection.mean(row, measure) > 0);
  return largestFirst(rows, (row) => selection.mean(row, measure));
}

/** False for a row that a large page has only as a mean. */
const isOnRanks = (row) =>
  selection.coverage(row, selection.mean(row, "exclusive") ? "exclusive" : "inclusive") >=
  LEAST_COVERAGE;

function quantityChoices() {
  const subjects = tree.subjects().filter((row) => selection.has(row) && isOnRanks(row));
  const byCost = largestFirst(
    largestFirst(subjects, (row) => selection.mean(row, "inclusive")),
    (row) => selection.mean(row, "exclusive"),
  );
  const rows = (test) => byCost.filter((row) => test(row.site)).map(rowQuantity);
  const isNumeric = (entry) => entry.values.length > 1 && !Number.isNaN(asNumber(entry.values[0]));
  const groups = {
    "Wall time": shownParts().map(partQuantity),
    Timers: rows((site) => site.kind === "timer"),
    "Sampled functions": rows(isFrame),
    Events: [...profile.events.names.keys()]
      .filter((event) => !profile.events.isByPeer[event])
      .map(eventQuantity),
    Metadata: profile.threads.metadata.filter(isNumeric).map(metadataQuantity),
    Waits: rows(isWait),
  };
  return Object.entries(groups).flatMap(([group, members]) =>
    members.map((each) => [each, cut(each.name, 90), group]),
  );
}

/** A quantity and one of its measures. */
function choose(quantity, measure) {
  const isKnown = quantity.measures.some(([value]) => value === measure);
  const onlyCalls = quantity.row && !selection.mean(quantity.row, "exclusive");
  return {
    quantity,
    measure: isKnown ? measure : onlyCalls ? "inclusive" : quantity.measures[0][0],
  };
}

function quantityPicker(label, chosen, choices, onChange) {
  const { quantity, measure } = chosen;
  const all = choices.some(([each]) => each === quantity)
    ? choices
    : [[quantity, cut(quantity.name, 90)], ...choices];
  const measures = dropDown(`${label} measure`, quantity.measures, measure, (value) =>
    onChange({ quantity, measure: value }),
  );
  return el(
    "div.picker",
    { title: quantity.whole },
    dropDown(label, all, quantity, (each) => onChange(choose(each))),
    quantity.measures.length > 1 && measures.lastChild,
  );
}

/** Its values in the units of charts, and what to call them. */
function measured({ quantity, measure }, units) {
  const { scale, axis: unit, text } = quantity.shownIn(measure);
  const values = quantity.values(measure, units).map((value) => value / scale);
  const measureName =
    quantity.measures.length > 1 && quantity.measures.find(([value]) => value === measure)[1];
  const words = [measureName && measureName.toLowerCase(), unit];
  return {
    values,
    name: quantity.name,
    isInSeconds: unit === "seconds",
    unit: [...new Set(words.filter(Boolean))].join(" "),
    text: (value) => text(value * scale),
  };
}

/** What a large page cannot tell about a quantity's values. */
function caveats({ quantity, measure }) {
  const share = quantity.row ? selection.coverage(quantity.row, measure) : 1;
  const isMerged =
    quantity.isEvent &&
    !quantity.values("count", selection.units("ranks")).some(Boolean) &&
    profile.events.rows.thread.includes(-1);
  return [
    share < 1 &&
      notice(
        `Single ranks have ${percent(share, 1)}% of the cost of ${quantity.name}; its other call paths were too small to keep. A page of fewer ranks (view --ranks) has them all.`,
      ),
    isMerged &&
      notice(
        "This page has that event only for all ranks together. A page of fewer ranks (view --ranks) has more.",
      ),
  ];
}
