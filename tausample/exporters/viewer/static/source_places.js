// Which source line a row of the tree leads to. A place is {file, line}, and perhaps a remark.
/* global cut, profile, selection, state, tree */
/* exported placeInSource, placeOfLink, placeText */
"use strict";

const hasLine = (node) => node >= 0 && tree.site(node).file >= 0 && tree.site(node).line > 0;
const hasText = (node) => profile.files[tree.site(node).file].lines.length > 0;
const isUsers = (node) => profile.owners[tree.owners[node]] === "user";

/** The line with most cost. `frameOf` says which frame each of the nodes counts towards. */
function costliestLine(nodes, frameOf, costs) {
  const sums = new Map();
  for (const node of nodes) {
    const frame = frameOf(node);
    if (!hasLine(frame)) continue;
    const site = tree.site(frame, "line");
    sums.set(site, (sums.get(site) ?? 0) + costs[node]);
  }
  if (!sums.size) return null;
  const [{ file, line }] = [...sums].reduce((a, b) => (b[1] > a[1] ? b : a));
  return { file, line };
}

function* nodesBeneath(row) {
  for (const top of row.outermost) for (let node = top; node < tree.ends[top]; node++) yield node;
}

/** Why a row leads to no line. */
function whyNoSource(row) {
  const name = cut(row.site.name, 60);
  const lacksLines = (node) => tree.userFrames[node] >= 0 && !hasLine(tree.userFrames[node]);
  const hasOtherLines = tree.nodes.some((node) => hasLine(node) && isUsers(node));
  if (hasOtherLines && !row.places.some(lacksLines)) return `No line of your code leads to ${name}.`;
  return `${name} has no source lines. Build with -g, or give tausample symbolize the debug files.`;
}

/**
 * The row's own costliest line. For a library's function it is the line of the user's code that
 * called it, and for a timer the costliest line inside. With none, the file is -1.
 */
function placeInSource(row) {
  const { exclusive, inclusive } = selection.totals(state.metric);
  const name = cut(row.site.name, 60);
  const itself = (node) => node;
  const userFrame = (node) => tree.userFrames[node];
  const remarking = (place, remark) => place && { ...place, remark };
  const hasOwnCost = !row.callee && row.places.some((node) => exclusive[node]);
  const costs = hasOwnCost ? exclusive : inclusive;
  const readable = row.places.filter((node) => hasLine(node) && (isUsers(node) || hasText(node)));
  return (
    costliestLine(readable, itself, costs) ??
    remarking(costliestLine(row.places, userFrame, costs), `Your code reaches ${name} here.`) ??
    remarking(
      costliestLine(nodesBeneath(row), userFrame, exclusive),
      `This is the costliest line of your code under ${name}.`,
    ) ??
    costliestLine(row.places, itself, costs) ?? { file: -1, line: 0, remark: whyNoSource(row) }
  );
}

/** The place for a link that links.py has made, or null. */
function placeOfLink(link) {
  if (!link?.subject) return link;
  const row = tree.subjects().find(({ site }) => site.whole === link.subject);
  const place = row && placeInSource(row);
  return place?.file >= 0 ? place : null;
}

const placeText = ({ file, line }) => `${profile.files[file].path.split("/").at(-1)}:${line}`;
