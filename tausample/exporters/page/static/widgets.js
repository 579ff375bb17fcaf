// The pieces that several views are made of.
"use strict";

const notice = (text) => el("p.notice", text);
const hint = (...children) => el("p.hint", children);
const toolbar = (...children) => el("div.toolbar", children);
const swatch = (name) => el("span.swatch", { style: { background: `var(--${name})` } });
const matches = (text, query) => text.toLowerCase().includes(query.toLowerCase());

/** For a view with no data: what is missing, and how to get it. */
function nothingHere(what, cure) {
  return el("section.card.empty", el("h2", what), el("p", cure));
}

function nothingMeasured() {
  return nothingHere(
    "Nothing was measured",
    "The program may have ended before its first sample, or the selection is empty. A higher rate (run -F) or timers (run --probe) give more.",
  );
}

/** On a large page, for views of single ranks. */
function wholeRunNotice() {
  return (
    selection.unitsIgnoreRange &&
    notice(
      "This shows the whole run: a page this large has no time slices for single ranks. view --from and --to make a page of one range.",
    )
  );
}

function meter(share, colourName) {
  const style = {
    width: `${Math.min(100 * share || 0, 100)}%`,
    background: `var(--${colourName})`,
  };
  return el("span.meter", el("span", { style }));
}

/** A short name, with the whole on hover. Where room is short, the namespace gives way first. */
function nameOf(row, { isTagged = !isFrame(row.site) } = {}) {
  const { site } = row;
  const [namespace] = /^(\w+::(?=.*::))?/.exec(site.name);
  return el(
    "span.name",
    { title: site.whole },
    swatch(row.category),
    isTagged && el("span.tag", site.kind),
    namespace && el("span.namespace", namespace),
    el("span.function", site.name.slice(namespace.length)),
    site.place && el("span.place", site.place),
  );
}

function legend(layers) {
  const entries = layers.map(({ name, whole, colour, quantity }) => {
    const content = [swatch(colour), cut(name, 44)];
    if (!quantity) return el("span", { title: whole }, content);
    return el("button.link", { title: whole, onclick: () => showAcrossRanks(quantity) }, content);
  });
  return el("div.legend", entries);
}

function figures(entries) {
  return el(
    "dl.figures",
    entries
      .filter(Boolean)
      .map(([name, value, remark, colourName]) =>
        el(
          "div",
          el("dt", colourName && swatch(colourName), name),
          el("dd", value),
          remark && el("dd.remark", remark),
        ),
      ),
  );
}

/** Ranks or threads, where the profile has both. */
function unitsSwitch() {
  const kinds = [
    ["ranks", profile.hasRanks ? "Ranks" : "Processes"],
    ["busy", "Busy threads"],
    ["threads", "All threads"],
  ];
  const count = (kind) => everything.units(kind).count;
  if (count("ranks") === count("threads")) return null;
  const choices = count("busy") < count("threads") ? kinds : [kinds[0], ["threads", "Threads"]];
  return segmented("Show", choices, state.units, (units) => update({ units }));
}

function sortHeading(title, order, onSort, { isText, help } = {}) {
  const direction = order.by === title && (order.isRising ? "ascending" : "descending");
  const onclick = () =>
    onSort({ by: title, isRising: order.by === title ? !order.isRising : Boolean(isText) });
  return el(
    isText ? "th.text" : "th",
    { "aria-sort": direction, title: help },
    button(title, onclick),
  );
}

const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

function sortedBy(items, key, isRising) {
  const keyed = items.map((item) => [key(item), item]);
  const compare = typeof keyed[0]?.[0] === "string" ? naturalOrder : (a, b) => (a || 0) - (b || 0);
  return keyed.sort((a, b) => compare(a[0], b[0]) * (isRising ? 1 : -1)).map((pair) => pair[1]);
}

/**
 * Columns have a title, value(item), and perhaps show(value, item) and isText. With an `order`,
 * which it updates, the headings sort.
 */
function dataTable(columns, items, { order, onOpen, most = 200 } = {}) {
  const box = el("div.table-box.ruled");
  const rowOf = (item) => {
    const cells = columns.map(({ value, show = String, isText }) =>
      el(isText ? "td.text" : "td", show(value(item), item)),
    );
    if (!onOpen) return el("tr", cells);
    const onkeydown = (event) => event.key === "Enter" && onOpen(item);
    return el("tr.opens", { tabindex: 0, onclick: () => onOpen(item), onkeydown }, cells);
  };
  const draw = () =>
    keepingFocus(() => {
      const key = columns.find((column) => column.title === order?.by)?.value;
      const shown = (key ? sortedBy(items, key, order.isRising) : items).slice(0, most);
      const onSort = (next) => draw(Object.assign(order, next));
      const headings = columns.map((column) =>
        order
          ? sortHeading(column.title, order, onSort, column)
          : el(column.isText ? "th.text" : "th", column.title),
      );
      fill(
        box,
        el("table", el("thead", el("tr", headings)), el("tbody", shown.map(rowOf))),
        items.length > most &&
          hint(
            `${fixed(most)} of ${fixed(items.length)} rows. `,
            button("Show more", () => draw((most *= 3))),
          ),
      );
    });
  draw();
  return box;
}

/** The costliest rows of a kind; a click shows one across ranks. */
function hotSpots(test, count) {
  const rows = costliest(test).slice(0, count);
  const [units, whole] = [unitsOf(state.metric), selection.whole()];
  const own = (row) => selection.mean(row, "exclusive");
  const share = (value, row) => [meter(value / own(rows[0]), row.category), percent(value, whole)];
  const columns = [
    {
      title: "Name",
      isText: true,
      value: (row) => row,
      show: (row) => nameOf(row, { isTagged: false }),
    },
    { title: `Own ${units.heading}`, value: own, show: (value) => units.cell(value) },
    { title: "%", value: own, show: share },
  ];
  return (
    rows.length > 0 &&
    dataTable(columns, rows, { onOpen: (row) => showAcrossRanks(rowQuantity(row)) })
  );
}

const heatScale = () => [0, 1, 2, 3, 4].map((step) => [step / 4, colour(`heat-${step}`)]);
