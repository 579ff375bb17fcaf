// A source file, with the cost of each line.
"use strict";

const LINES_AT_ONCE = 600;

/** For each line with a cost: its own, that of its calls, its waits, and its timer's. */
function lineCosts(file) {
  const nodes = tree.nodes.filter((node) => tree.site(node).file === file && tree.site(node).line);
  const costs = new Map();
  for (const [line, members] of groupedBy(nodes, (node) => tree.site(node).line)) {
    const mean = (test, measure) =>
      selection.mean(
        new Row(
          null,
          members.filter((node) => test(tree.site(node))),
        ),
        measure,
      );
    const isCode = (site) => isFrame(site) && site.group !== "loop";
    const [own, all] = [mean(isCode, "exclusive"), mean(isCode, "inclusive")];
    const [waits, timer] = [
      mean(isWait, "inclusive"),
      mean((site) => site.kind === "timer", "inclusive"),
    ];
    if (all + waits + timer)
      costs.set(line, { own, calls: Math.max(all - own, 0), waits, timer, all: all || timer });
  }
  return costs;
}

/** The file and line where most of a row's cost is, or null. */
function placeInSource(row) {
  const { exclusive, inclusive } = selection.totals(state.metric);
  const nodes = row.places.filter((node) => tree.site(node).file >= 0);
  const groups = [...groupedBy(nodes, (node) => tree.site(node, "line")).values()];
  const cost = (group) => sumOf(group, (node) => exclusive[node] + inclusive[node]);
  return groups.length ? tree.site(largestFirst(groups, cost)[0][0]) : null;
}

function listing(file, wanted) {
  const { lines } = profile.files[file];
  const [costs, units, whole] = [lineCosts(file), unitsOf(state.metric), selection.whole()];
  const hottest = largestFirst([...costs.keys()], (line) => costs.get(line).all)[0];
  const current = wanted || hottest || 1;
  const titles = { own: "Self", calls: "Calls", waits: "Waits", timer: "Timer" };
  const kinds = Object.keys(titles).filter((kind) =>
    [...costs.values()].some((cost) => cost[kind]),
  );
  const withText = [...lines.keys()]
    .filter((index) => lines[index] !== null)
    .map((index) => index + 1);
  const numbers = [...new Set([...withText, ...costs.keys()])].sort((a, b) => a - b);

  const rowOf = (line, index, shown) => {
    const cost = costs.get(line);
    const heat = cost?.all ? 6 + (40 * cost.all) / costs.get(hottest).all : 0;
    const style = heat
      ? { background: `color-mix(in srgb, var(--MPI) ${heat}%, transparent)` }
      : null;
    const followsGap = lines.length && index && shown[index - 1] !== line - 1;
    return el(
      followsGap ? "tr.after-gap" : "tr",
      { "aria-current": line === current && "true" },
      el("td", { style }, cost?.all ? percent(cost.all, whole) : ""),
      kinds.map((kind) => el("td", cost?.[kind] ? units.cell(cost[kind]) : "")),
      el("td.line", String(line)),
      el("td.code", lines[line - 1]),
    );
  };
  const box = el("div.table-box.listing", { tabindex: 0, "aria-label": "Source text" });
  const draw = (most) => {
    const first = Math.max(numbers.indexOf(current) - most / 2, 0);
    const headings = ["%", ...kinds.map((kind) => `${titles[kind]} ${units.heading}`), "Line", ""];
    fill(
      box,
      el(
        "table",
        el(
          "thead",
          el(
            "tr",
            headings.map((text) => el("th", text)),
          ),
        ),
        el("tbody", numbers.slice(first, first + most).map(rowOf)),
      ),
      (first > 0 || numbers.length > most) && button("Show the whole file", () => draw(Infinity)),
    );
    queueMicrotask(
      () =>
        (box.scrollTop =
          (box.querySelector("[aria-current]")?.offsetTop ?? 0) - box.clientHeight / 3),
    );
  };
  draw(LINES_AT_ONCE);
  return box;
}

/** With no row, it starts at the costliest line of all. */
function sourcePane(row) {
  const pane = el("div.source");
  const choices = profile.files.map(({ path }, file) => [
    file,
    path.length > 70 ? `…${path.slice(-70)}` : path,
  ]);
  const draw = (file, line) =>
    keepingFocus(() => {
      const missing = `${row ? cut(row.site.name, 60) : "This profile"} has no source lines. Build with -g, or give tausample symbolize the debug files.`;
      fill(
        pane,
        choices.length > 0 &&
          dropDown(
            "Source file",
            file < 0 ? [[-1, "Choose a file…"], ...choices] : choices,
            file,
            draw,
          ),
        file < 0
          ? hint(missing)
          : [profile.files[file].remark && notice(profile.files[file].remark), listing(file, line)],
      );
    });
  const place = row && placeInSource(row);
  draw(
    place ? place.file : profile.files.findIndex(({ lines }) => !row && lines.length),
    place?.line,
  );
  return pane;
}
