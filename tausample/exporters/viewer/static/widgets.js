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

/** One bar in parts, each with a name, a share and a colour. */
function splitBar(parts) {
  const piece = ({ name, share, colour }) =>
    el("span", {
      title: `${name}: ${percent(share, 1)}%`,
      style: { flexGrow: share, background: `var(--${colour})` },
    });
  return el("div.split", parts.filter(({ share }) => share).map(piece));
}

/** A short name, with the whole on hover. Where room is short, the namespace gives way first. */
function nameOf(row, { tag = !isFrame(row.site) && row.site.kind, colour = row.category } = {}) {
  const { site } = row;
  const [namespace] = /^(\w+::(?=.*::))?/.exec(site.name);
  return el(
    "span.name",
    { title: site.whole },
    swatch(colour),
    tag && el("span.tag", tag),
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

/** A search box for `memory.query`, which is kept in the address. */
function keptSearchBox(memory, refresh) {
  return searchBox(memory.query, (query) => {
    memory.query = query;
    refresh();
    amendAddress();
  });
}

/** An empty box gives null. With `isInSeconds` it also takes a time with its unit, as in 12 ms. */
function numberBox(label, value, onChange, { placeholder = "", isInSeconds = false } = {}) {
  const onchange = ({ target }) => {
    const text = target.value.trim();
    const [, digits, unit] = (isInSeconds && /^(.*?)(m?s)$/.exec(text)) || [text, text];
    const number = asNumber(digits.replace(/,(?=\d{3}\b)/g, "")) / (unit === "ms" ? 1000 : 1);
    if (!text) onChange(null);
    else if (Number.isFinite(number)) onChange(number);
    else refuse(`${label} takes a number, and not “${cut(text, 40)}”.`);
  };
  const names = { "aria-label": label, "data-key": label };
  return el("input.number", { inputmode: "decimal", value, placeholder, onchange, ...names });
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
 * which it updates, the headings sort. onOpen(item, column) is for the items that `canOpen`.
 */
function dataTable(columns, items, { order, onOpen, canOpen = () => true, most = 200 } = {}) {
  const box = el("div.table-box.ruled");
  const rowOf = (item) => {
    const cells = columns.map(({ value, show = String, isText }) =>
      el(isText ? "td.text" : "td", show(value(item), item)),
    );
    if (!onOpen || !canOpen(item)) return el("tr", cells);
    const onkeydown = ({ key, target }) => key === "Enter" && target.matches("tr") && onOpen(item);
    const onclick = ({ target }) => onOpen(item, columns[target.closest("td")?.cellIndex]);
    return el("tr.opens", { tabindex: 0, onclick, onkeydown }, cells);
  };
  const draw = () =>
    keepingFocus(() => {
      const key = columns.find((column) => column.title === order?.by)?.value;
      const shown = (key ? sortedBy(items, key, order.isRising) : items).slice(0, most);
      const onSort = (next) => {
        draw(Object.assign(order, next));
        amendAddress();
      };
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

/**
 * The costliest rows of a kind. A click on a function leads to its source line, and one on a
 * figure or a timer shows it across ranks. `colourOf` is for a table that explains a chart.
 */
function hotSpots(test, count, colourOf = (row) => row.category) {
  const rows = costliest(test).slice(0, count);
  const [units, whole] = [unitsOf(state.metric), selection.whole()];
  const own = (row) => selection.mean(row, "exclusive");
  const share = (value, row) => [meter(value / own(rows[0]), colourOf(row)), percent(value, whole)];
  const columns = [
    {
      title: "Name",
      isText: true,
      value: (row) => row,
      show: (row) => nameOf(row, { tag: null, colour: colourOf(row) }),
    },
    { title: `Own ${units.heading}`, value: own, show: (value) => units.cell(value) },
    { title: state.metric ? "% of total" : "% of wall", value: own, show: share },
  ];
  const onOpen = (row, column = columns[0]) => {
    const place = column.isText && isFrame(row.site) && placeInSource(row);
    if (place?.file >= 0) showSource(place);
    else showAcrossRanks(rowQuantity(row));
  };
  return (
    rows.length > 0 && [
      dataTable(columns, rows, { onOpen }),
      test === isFrame && hint("A name leads to its source line, and a figure to every rank's."),
    ]
  );
}

const heatScale = () => [0, 1, 2, 3, 4].map((step) => [step / 4, colour(`heat-${step}`)]);
