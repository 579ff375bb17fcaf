// The chosen ranks and range of time, as the reader types them and as the address holds them.
/* global cut, everything, listOf, numberForm, profile */
/* exported faultOfRanks, rangeForm, ranksForm, rankTest, slicesBetween */
"use strict";

/** The least and greatest rank of each part of a list such as 0-3,7; or null if it is no list. */
function rankSpans(text) {
  const parts = text.replace(/\s*([-,])\s*/g, "$1").split(",").filter(Boolean);
  const found = parts.map((part) => /^(\d+)(?:-(\d+))?$/.exec(part));
  if (!found.length || found.includes(null)) return null;
  return found.map(([part, low, high]) => ({ part, low: Number(low), high: Number(high ?? low) }));
}

const isInSpan = (rank, { low, high }) => rank >= low && rank <= high;

/** A test for the ranks in a list that has no fault. The empty list has none, and means all. */
function rankTest(text) {
  const spans = rankSpans(text);
  return spans && ((rank) => spans.some((span) => isInSpan(rank, span)));
}

/** A message that says why a list of ranks cannot be chosen, or null if it can. */
function faultOfRanks(text) {
  if (!text) return null;
  const { labels, noun } = everything.units("ranks");
  const known = labels.length ? `They run from ${labels[0]} to ${labels.at(-1)}.` : "";
  const spans = rankSpans(text);
  if (!spans) return `“${cut(text, 40)}” is no list such as 0-3,7. ${known}`;
  const absent = spans.find((span) => !profile.threads.rank.some((rank) => isInSpan(rank, span)));
  return absent ? `There is no ${noun} ${cut(absent.part, 40)}. ${known}` : null;
}

const ranksForm = { write: String, read: (text) => (faultOfRanks(text) ? undefined : text) };

/**
 * The first and last slice between two times in seconds, or undefined. They are whole slices, by
 * their middles, as for --from and --to; or else those that a shorter span touches.
 */
function slicesBetween(from, to) {
  const where = (test) => [...profile.slices.keys()].filter((at) => test(...profile.slices[at]));
  const byMiddle = where((start, end) => (start + end) / 2 >= from && (start + end) / 2 < to);
  const chosen = byMiddle.length ? byMiddle : where((start, end) => end > from && start < to);
  return from < to && chosen.length ? [chosen[0], chosen.at(-1)] : undefined;
}

const rangeForm = {
  /** In seconds, rounded unless that would mean other slices. */
  write([first, last]) {
    const exact = [profile.slices[first][0], profile.slices[last][1]];
    const rounded = exact.map((seconds) => Number(seconds.toFixed(3)));
    return (String(slicesBetween(...rounded)) === `${first},${last}` ? rounded : exact).join(":");
  },

  read(text) {
    const seconds = listOf(numberForm(), { length: 2, separator: ":" }).read(text);
    return seconds && slicesBetween(...seconds);
  },
};
