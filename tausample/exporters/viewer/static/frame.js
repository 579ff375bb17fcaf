// What is around every view: the tabs, the shared selection, the theme and the keys.
"use strict";

let profile, tree; // the page's data, and its CallTree
let everything, selection; // a Selection of it all, and the one in use
const state = {
  view: "summary",
  metric: 0,
  units: "ranks",
  ranks: "",
  range: null,
  theme: null, // as the system is
};
const messages = []; // for the reader, at the next drawing
let isRedrawDue = false;
let laterActions = 0;

/** Each has an id, a title, draw(), and perhaps handlers for `keys` and a new width. */
const views = [];
const currentView = () => views.find((view) => view.id === state.view);

const SHORTCUTS = [
  ["1 … 9, 0", "Go to a view"],
  ["s", "Go to the source"],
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

keepInAddress("", state, {
  view: named(() => views.map(({ id }) => id), String),
  ranks: ranksForm,
  range: optional(rangeForm),
  metric: named(
    () => [...profile.metrics.keys()],
    (metric) => profile.metrics[metric],
  ),
  units: oneOf(["ranks", "busy", "threads"]),
  theme: optional(oneOf(["light", "dark"])),
});

const scopeText = () => `${state.ranks} ${state.range}`;

function select() {
  selection =
    state.ranks || state.range ? new Selection(rankTest(state.ranks), state.range) : everything;
}

/** Works something out for another selection than the one in use. */
function withSelection(other, work) {
  const chosen = selection;
  selection = other;
  try {
    return work();
  } finally {
    selection = chosen;
  }
}

function update(changes = {}) {
  const isNewView = changes.view && changes.view !== state.view;
  Object.assign(state, changes);
  if ("ranks" in changes || "range" in changes) select();
  redraw();
  if (isNewView) scrollTo(0, 0);
}

function followAddress() {
  const scope = scopeText();
  const message = readAddress();
  if (message) messages.push(message);
  if (scopeText() !== scope) select();
  if (isNewAddress()) scrollTo(0, 0);
  drawPage({ isStep: false });
}

/** Says why what was typed is not taken. The redraw puts back the value that is in use. */
function refuse(message) {
  messages.push(message);
  later(redraw);
}

function keepingFocus(change) {
  const { dataset, selectionStart, selectionEnd } = document.activeElement ?? {};
  change();
  if (!dataset?.key || document.activeElement !== document.body) return;
  const control = [...document.querySelectorAll("[data-key]")].find(
    (each) => each.dataset.key === dataset.key,
  );
  control?.focus({ preventScroll: true });
  if (typeof selectionStart === "number") control?.setSelectionRange(selectionStart, selectionEnd);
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
    const ranks = target.value.trim();
    const fault = faultOfRanks(ranks);
    if (fault) refuse(fault);
    else later(() => update({ ranks }));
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
  laterActions++;
  setTimeout(() => {
    laterActions--;
    action();
  });
}

function toggleTheme() {
  update({ theme: document.documentElement.dataset.theme === "dark" ? "light" : "dark" });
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
        title: index < 10 && `Key ${(index + 1) % 10}`,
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
    messages.splice(0).map((text) => el("p.notice.message", { role: "alert" }, text)),
  ];
}

/** Draws the page after a change, which Back can undo. It waits for the end of a click. */
function redraw() {
  isRedrawDue = true;
  drawIfDue();
}

function drawIfDue() {
  if (isRedrawDue && !isPressed()) drawPage({ isStep: true });
}

function drawPage({ isStep }) {
  const main = document.querySelector("main");
  const { scrollY } = window;
  isRedrawDue = false;
  setDark(state.theme ? state.theme === "dark" : systemIsDark.matches);
  const replace = () => {
    main.setAttribute("aria-busy", "true");
    main.setAttribute("aria-label", currentView().title);
    fill(
      main,
      selection.meansIgnoreRange &&
        notice(
          "The range of time is not applied: a page this large has no time slices for single ranks.",
        ),
      currentView().draw(),
    );
    fill(document.querySelector("header"), header());
  };
  keepingFocus(() => releasingCharts(replace));
  document
    .querySelector("[role=tab][aria-selected=true]")
    .scrollIntoView({ block: "nearest", inline: "nearest" });
  scrollTo(0, scrollY);
  chartsDrawn().then(() => main.setAttribute("aria-busy", String(isRedrawDue || laterActions > 0)));
  writeAddress({ isStep });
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
      views.slice(0, 10).map(({ id }, index) => [(index + 1) % 10, () => update({ view: id })]),
    ),
    "[": () => stepView(-1),
    "]": () => stepView(1),
    "/": focusSearch,
    "?": showShortcuts,
    r: () => document.querySelector("input.ranks")?.select(),
    m: () => update({ metric: (state.metric + 1) % profile.metrics.length }),
    a: () => update({ ranks: "", range: null }),
    s: () => update({ view: "source" }),
    t: toggleTheme,
    ...currentView().keys,
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}
