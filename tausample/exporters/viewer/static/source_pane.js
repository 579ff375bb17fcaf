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
  const numbers = [...new Set([...withText, ...costs.keys(), ...(lines.length ? [] : [current])])].sort((a, b) => a - b);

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
      kinds.map((kind) => el("td.amount", cost?.[kind] ? units.cell(cost[kind]) : "")),
      el("td.line", String(line)),
      el("td.code", lines[line - 1]),
    );
  };
  const box = el("div.table-box.listing", { tabindex: 0, "aria-label": "Source text" });
  const draw = (most) => {
    const first = Math.max(numbers.indexOf(current) - most / 2, 0);
    const amounts = kinds.map((kind) => el("th.amount", `${titles[kind]} ${units.heading}`));
    fill(
      box,
      el(
        "table",
        el("thead", el("tr", el("th", "%"), amounts, el("th", "Line"), el("th"))),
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

const fileForm = named(
  () => [...profile.files.keys()],
  (file) => profile.files[file].path,
);

/** The costliest line of the first file that has text. */
function firstPlace() {
  const withText = profile.files.findIndex(({ lines }) => lines.length);
  if (profile.files.length) return { file: Math.max(withText, 0), line: 0 };
  const cure = "Build with -g, or give tausample symbolize the debug files.";
  return { file: -1, line: 0, remark: `This profile has no source lines. ${cure}` };
}

/** The files that have text, and the one that is shown. If none has, they are all listed. */
function fileChoices(shown) {
  const all = [...profile.files.keys()];
  const hasLines = (file) => profile.files[file].lines.length > 0;
  const files = all.some(hasLines) ? all.filter((file) => hasLines(file) || file === shown) : all;
  const tail = (path) => (path.length > 70 ? `…${path.slice(-70)}` : path);
  const choices = files.map((file) => [file, tail(profile.files[file].path)]);
  return shown < 0 ? [[null, "Choose a file…"], ...choices] : choices;
}

/** Shows a place (see source_places.js). The line 0 stands for the file's costliest. */
function sourcePane({ file, line, remark }, onChoose) {
  return el(
    "div.source",
    el(
      "div.source-bar",
      profile.files.length > 0 && dropDown("Source file", fileChoices(file), file, onChoose),
      line > 0 && state.view !== "source" && sourceLink({ file, line }),
    ),
    remark && hint(remark),
    file >= 0 && [
      profile.files[file].remark && notice(profile.files[file].remark),
      listing(file, line),
    ],
  );
}
