// What is around every view: the tabs, the shared selection, the theme and the keys.
"use strict";

let profile, tree; // the page's data, and its CallTree
let everything, selection; // a Selection of it all, and the one in use
const state = { view: "summary", metric: 0, units: "ranks", ranks: "", range: null };

/** Each has an id, a title, draw(), and perhaps handlers for `keys` and a new width. */
const views = [];
const currentView = () => views.find((view) => view.id === state.view);

const SHORTCUTS = [
  ["1 … 9, 0", "Go to a view"],
  ["[  ]", "The view before or after"],
  ["/", "Search"],
  ["r", "Choose ranks"],
  ["m", "The next metric"],
  ["a", "All ranks and the whole run"],
  ["↑ ↓ ← →", "Move in the tree, fold and unfold; turn the 3D view"],
  ["Enter", "Show a row across ranks"],
  ["h", "Follow the hot path"],
  ["Backspace", "Zoom the flame graph out"],
  ["Esc", "Leave a box or list, so that these keys work"],
  ["t", "Light or dark"],
  ["?", "This list"],
];

/** A test for a list such as 0-3,7. It is undefined if the text is no such list. */
function rankTest(text) {
  if (!text.trim()) return null;
  const spans = text
    .replace(/\s/g, "")
    .split(",")
    .filter(Boolean)
    .map((part) => /^(\d+)(?:-(\d+))?$/.exec(part));
  if (spans.every(Boolean))
    return (rank) =>
      spans.some(([, low, high]) => rank >= Number(low) && rank <= Number(high ?? low));
}

function update(changes = {}) {
  const isNewView = changes.view && changes.view !== state.view;
  Object.assign(state, changes);
  if ("ranks" in changes || "range" in changes) {
    selection =
      state.ranks || state.range ? new Selection(rankTest(state.ranks), state.range) : everything;
  }
  // In a frame, as in Jupyter, the history is someone else's.
  if (isNewView && window.top === window && location.hash !== `#${state.view}`)
    history.pushState(null, "", `#${state.view}`);
  redraw();
  if (isNewView) scrollTo(0, 0);
}

function keepingFocus(change) {
  const key = document.activeElement?.dataset?.key;
  change();
  if (!key || document.activeElement !== document.body) return;
  [...document.querySelectorAll("[data-key]")]
    .find((each) => each.dataset.key === key)
    ?.focus({ preventScroll: true });
}

function rangeText([first, last]) {
  const digits = profile.slices.at(-1)[1] < 10 ? 2 : 1;
  return `${fixed(profile.slices[first][0], digits)} to ${fixed(profile.slices[last][1], digits)} s`;
}

function whoIsShown() {
  const ranks = selection.units("ranks");
  if (!profile.hasRanks) return `sum of ${counted(selection.units("threads").count, "thread")}`;
  return ranks.count === 1 ? ranks.name(0) : `mean of ${counted(ranks.count, "rank")}`;
}

function ranksBox() {
  const { labels, noun } = everything.units("ranks");
  const onchange = ({ target }) => {
    const test = rankTest(target.value);
    const isValid = test === null || (test && profile.threads.rank.some(test));
    target.setCustomValidity(
      isValid ? "" : `Give a list such as 0-3,7. They run from ${labels[0]} to ${labels.at(-1)}.`,
    );
    if (target.reportValidity()) later(() => update({ ranks: target.value.trim() }));
  };
  const box = el("input.ranks", {
    value: state.ranks,
    placeholder: `${labels[0]}-${labels.at(-1)}`,
    onchange,
  });
  return labels.length > 1 && field(noun === "rank" ? "Ranks" : "Processes", box);
}

/** For a box's change event, which may come while the focus is on its way to the next control. */
function later(action) {
  document.querySelector("main").setAttribute("aria-busy", "true");
  setTimeout(action);
}

function toggleTheme() {
  setDark(document.documentElement.dataset.theme !== "dark");
  redraw();
}

function showShortcuts() {
  const rows = SHORTCUTS.map(([keys, meaning]) =>
    el("tr", el("td", el("kbd", keys)), el("td", meaning)),
  );
  const dialog = el(
    "dialog",
    { onclose: () => dialog.remove() },
    el("h2", "Keys"),
    el("table", rows),
    button("Close", () => dialog.close()),
  );
  document.body.appendChild(dialog).showModal();
}

function stepView(count) {
  update({ view: views.at((views.indexOf(currentView()) + count) % views.length).id });
}

function tabs() {
  const onkeydown = ({ key }) => {
    if (key !== "ArrowLeft" && key !== "ArrowRight") return;
    stepView(key === "ArrowLeft" ? -1 : 1);
    document.querySelector("[role=tab][aria-selected=true]").focus();
  };
  return el(
    "nav",
    { role: "tablist", onkeydown },
    views.map(({ id, title }, index) =>
      button(title, () => update({ view: id }), {
        role: "tab",
        "aria-selected": String(id === state.view),
        tabindex: id === state.view ? 0 : -1,
        title: `Key ${(index + 1) % 10}`,
        "data-key": `tab ${id}`,
      }),
    ),
  );
}

function header() {
  const range = selection.meansIgnoreRange ? everything.range : selection.range;
  const metrics = profile.metrics.map((name, index) => [index, name]);
  return [
    el(
      "div.top",
      el("h1", { title: profile.title }, profile.title),
      el(
        "span.scope",
        [whoIsShown(), profile.slices.length && rangeText(range)].filter(Boolean).join(", "),
      ),
      el(
        "div.settings",
        state.range &&
          button(`${rangeText(state.range)} ×`, () => update({ range: null }), {
            class: "chip",
            title: "Show the whole run",
          }),
        ranksBox(),
        metrics.length > 1 &&
          dropDown("Metric", metrics, state.metric, (metric) => update({ metric })),
        button("◐", toggleTheme, { "aria-label": "Light or dark", title: "Light or dark (t)" }),
        button("?", showShortcuts, { "aria-label": "Keys", title: "Keys (?)" }),
      ),
    ),
    tabs(),
  ];
}

function redraw() {
  const main = document.querySelector("main");
  const { scrollY } = window;
  const replace = () => {
    main.setAttribute("aria-busy", "true");
    main.setAttribute("aria-label", currentView().title);
    fill(document.querySelector("header"), header());
    fill(
      main,
      selection.meansIgnoreRange &&
        notice(
          "The range of time is not applied: a page this large has no time slices for single ranks.",
        ),
      currentView().draw(),
    );
  };
  keepingFocus(() => releasingCharts(replace));
  document
    .querySelector("[role=tab][aria-selected=true]")
    .scrollIntoView({ block: "nearest", inline: "nearest" });
  scrollTo(0, scrollY);
  chartsDrawn().then(() => main.setAttribute("aria-busy", "false"));
}

function focusSearch() {
  if (!document.querySelector("input[type=search]")) update({ view: "tree" });
  document.querySelector("input[type=search]")?.select();
}

function onShortcut(event) {
  const isTyping = event.target.matches("input:not([type=range], [type=checkbox]), select");
  if (event.key === "Escape" && isTyping && !(event.target.type === "search" && event.target.value))
    event.target.blur();
  if (
    isTyping ||
    event.ctrlKey ||
    event.metaKey ||
    event.altKey ||
    document.querySelector("dialog")
  )
    return;
  const action = {
    ...Object.fromEntries(
      views.map(({ id }, index) => [(index + 1) % 10, () => update({ view: id })]),
    ),
    "[": () => stepView(-1),
    "]": () => stepView(1),
    "/": focusSearch,
    "?": showShortcuts,
    r: () => document.querySelector("input.ranks")?.select(),
    m: () => update({ metric: (state.metric + 1) % profile.metrics.length }),
    a: () => update({ ranks: "", range: null }),
    t: toggleTheme,
    ...currentView().keys,
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}
