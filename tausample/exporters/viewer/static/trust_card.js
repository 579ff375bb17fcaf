// The card that says how far the figures for the chosen ranks and time can be trusted.
/* global card, counted, el, everything, fixed, hint, isWait, profile, selection, sumOf, tree */
/* exported trustCard */
"use strict";

const CHECK_MARKS = { good: "✓", warning: "!", note: "i" };

function checkItem(kind, text) {
  const mark = el("span.mark", { "aria-label": kind }, CHECK_MARKS[kind]);
  return el(`li.${kind}`, mark, el("span", text));
}

const judgedItem = ({ isGood, text }) => checkItem(isGood ? "good" : "warning", text);

/** The sum of a measure over the chosen threads, for the nodes whose site passes a test. */
function chosenTotal(measure, test) {
  const values = selection.totals(0)[measure];
  return sumOf(tree.nodes, (node) => (test(tree.site(node)) ? values[node] : 0));
}

/** Python has worked out the margin of error for any count of samples. */
function sampleCheck() {
  const { margins, fewestSamples, enoughSamples } = profile.trust;
  const count = Math.round(chosenTotal("calls", (site) => site.kind === "sample"));
  if (!count) return { isGood: false, text: "No samples fall in this selection." };
  if (count < fewestSamples) {
    return { isGood: false, text: `${counted(count, "sample")}: too few to rank functions.` };
  }
  const margin = margins.points[margins.leastCounts.findLastIndex((least) => least <= count)];
  const text = `${counted(count, "sample")}: their shares are good to ±${margin} points (95% sure).`;
  return { isGood: count >= enoughSamples, text };
}

/** A wait whose stack is known lies beneath its cause, and one without stays in the cause. */
function stacklessWaitsNote() {
  const time = chosenTotal("exclusive", (site) => isWait(site) && site.group === "cause");
  const share = time / selection.rankCount / selection.whole(0);
  const shown = fixed(100 * share, 1);
  if (!Number(shown)) return null;
  const text = `${shown}% of wall time is waits with no stack, so no line is known for them.`;
  return checkItem("note", text);
}

function trustCard() {
  const { checks, margins } = profile.trust;
  const isNarrowed = selection !== everything;
  const recounts = isNarrowed && margins.points.length > 0;
  const ofSelection = recounts ? [sampleCheck()] : [];
  const ofPage = checks.filter(({ code }) => !(recounts && code === "sample_count"));
  const notes = [...profile.notes, ...profile.merges].map((text) => checkItem("note", text));
  const list = (found, ...more) => {
    const warningsFirst = [...found].sort((a, b) => a.isGood - b.isGood);
    return el("ul.checks", warningsFirst.map(judgedItem), more);
  };
  if (!isNarrowed) return card("How far to trust this", list(ofPage, stacklessWaitsNote(), notes));
  return card(
    "How far to trust this",
    list(ofSelection, stacklessWaitsNote()),
    hint("For all the ranks and the whole time that this page holds:"),
    list(ofPage, notes),
  );
}
