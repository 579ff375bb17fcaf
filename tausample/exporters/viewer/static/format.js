// Numbers as text. Times are in nanoseconds, and are shown as the text report shows them.
"use strict";

const fixedFormats = [0, 1, 2, 3].map(
  (digits) =>
    new Intl.NumberFormat("en-US", {
      minimumFractionDigits: digits,
      maximumFractionDigits: digits,
    }),
);
const fixed = (value, digits = 0) => fixedFormats[digits].format(value);
const plural = (noun) => noun + (noun.endsWith("s") ? "es" : "s");
const counted = (count, noun) => `${fixed(count)} ${count === 1 ? noun : plural(noun)}`;
const percent = (part, whole) => (whole ? fixed((100 * part) / whole, 1) : "–");
const callCount = (value) => fixed(value, Number.isInteger(value) ? 0 : 1);
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const cut = (text, room) =>
  text.length > room ? `${text.slice(0, Math.max(room - 1, 0))}…` : text;

function milliseconds(nanoseconds) {
  const value = nanoseconds / 1e6;
  return fixed(value, !value || value >= 1000 ? 0 : value >= 1 ? 1 : 3);
}

function anyNumber(value, digits = 6) {
  if (Number.isNaN(value)) return "–";
  const isPlain =
    Math.abs(value) < 1e15 && (Number.isInteger(value) || Math.abs(value) >= 10 ** digits);
  if (isPlain) return fixed(value);
  const notation = Math.abs(value) < 1e-4 || Math.abs(value) >= 1e15 ? "scientific" : "standard";
  return value.toLocaleString("en-US", { maximumSignificantDigits: digits, notation });
}

/** With three digits and an SI prefix, as in 1.5 GB. */
function withPrefix(value, unit = "") {
  const rounded = Number(value.toPrecision(3));
  const step = Math.min(Math.max(Math.floor(Math.log10(Math.abs(rounded)) / 3), 0), 5);
  const prefix = ["", "k", "M", "G", "T", "P"][step];
  return `${anyNumber(rounded / 1000 ** step, 3)} ${prefix}${unit}`.trim();
}

/** How a metric's amounts are shown: in tables by `cell`, and in charts divided by `scale`. */
function unitsOf(metric) {
  if (metric) {
    const name = profile.metrics[metric];
    return { heading: name, cell: fixed, text: fixed, scale: 1, axis: name };
  }
  const text = (time) => (time >= 1e10 ? `${fixed(time / 1e9, 2)} s` : `${milliseconds(time)} ms`);
  return { heading: "ms", cell: milliseconds, text, scale: 1e9, axis: "seconds" };
}

/** Of the values that are numbers. The deviation divides by their count, as in TAU. */
function statistics(values) {
  const found = { count: 0, sum: 0, min: Infinity, max: -Infinity, lowest: 0, highest: 0 };
  for (let index = 0; index < values.length; index++) {
    const value = values[index];
    if (!Number.isFinite(value)) continue;
    found.count++;
    found.sum += value;
    if (value < found.min) [found.min, found.lowest] = [value, index];
    if (value > found.max) [found.max, found.highest] = [value, index];
  }
  if (!found.count) return { ...found, min: NaN, max: NaN, mean: NaN, deviation: NaN };
  const mean = found.sum / found.count;
  let squares = 0;
  for (const value of values) if (Number.isFinite(value)) squares += (value - mean) ** 2;
  return { ...found, mean, deviation: Math.sqrt(squares / found.count) };
}

/** As `rules.imbalance.share` defines it, and `report --view mpi` prints it. */
const imbalanceText = ({ mean, max }) => `${fixed(100 * (1 - mean / max))}%`;

function sumOf(items, value = (item) => item) {
  let sum = 0;
  for (const item of items) sum += value(item);
  return sum;
}

/** A copy, the largest first. Each key is worked out once. */
function largestFirst(items, key) {
  const keyed = items.map((item) => [key(item), item]);
  return keyed.sort((a, b) => b[0] - a[0]).map((pair) => pair[1]);
}

function groupedBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (name !== null) groups.get(name)?.push(item) ?? groups.set(name, [item]);
  }
  return groups;
}

/** Works a value out at the first call for each key. */
function remembered(make) {
  const known = new Map();
  return (key) => (known.has(key) ? known : known.set(key, make(key))).get(key);
}
