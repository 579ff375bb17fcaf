// A table of rows that unfold, with search, sorting, a hot path and the keyboard.
"use strict";

const ROWS_AT_ONCE = 250;
const MOST_ROWS_SEARCHED = 200000;
const TWIN_TAGS = { sample: "self", unwind: "calls" };
const HOT_SHARE = 0.3; // of its caller, for the hot path to go on into a row

/** By a table's roots: how far it was scrolled, with which current row, and how many rows it had. */
const scrollPlaces = new WeakMap();

class TreeTable {
  /**
   * `memory` outlasts a redraw. It has the query, the order, the current row, the hot rows, and
   * those that the reader has toggled: opened, or closed where they would be open.
   */
  constructor(roots, memory, { spreadOf, isTopDown, onCurrent, onOpen }) {
    const scrolled = scrollPlaces.get(roots);
    Object.assign(this, {
      roots,
      memory,
      spreadOf,
      isTopDown,
      onCurrent,
      onOpen,
      most: scrolled?.most ?? ROWS_AT_ONCE,
    });
    this.element = el("div.table-box.tree", {
      onkeydown: (event) => this.#onKey(event),
      onscroll: () => this.#rememberPlace(),
    });
    queueMicrotask(() => this.#scrollBack(scrolled));
    this.status = el("span.status", { role: "status" });
    this.childrenOf = remembered((row) =>
      (row ? row.children : roots).filter((child) => selection.has(child)),
    );
    this.columns = this.#columns();
    this.#findMatches();
  }

  #rememberPlace() {
    const { scrollTop, isConnected } = this.element;
    if (isConnected)
      scrollPlaces.set(this.roots, { scrollTop, current: this.memory.current, most: this.most });
  }

  /** To where the reader left it; or to the current row, if the address has chosen another. */
  #scrollBack(scrolled) {
    const toCurrent = (this.#markCurrent()?.offsetTop ?? 0) - this.element.clientHeight / 2;
    const isSamePlace = scrolled?.current === this.memory.current;
    this.element.scrollTop = isSamePlace ? scrolled.scrollTop : toCurrent;
  }

  get #order() {
    const { order } = this.memory;
    return order.by ? order : { by: capitalised(this.spreadOf), isRising: false };
  }

  #isOpen(row) {
    const { query, toggled } = this.memory;
    const isAtFirst = query ? this.leadingToFound.has(row) : this.isTopDown && !row.parent;
    return isAtFirst !== toggled.has(row);
  }

  #toggleTo(row, isOpen) {
    const { toggled } = this.memory;
    if (this.#isOpen(row) !== isOpen && !toggled.delete(row)) toggled.add(row);
  }

  #columns() {
    const [units, whole] = [unitsOf(state.metric), selection.whole()];
    const mean = (measure) => (row) => selection.mean(row, measure);
    const share = (value, row) => [meter(value / whole, row.category), percent(value, whole)];
    const columns = [
      { title: "Name", isText: true, value: (row) => `${row.site.name} ${row.site.place}` },
      { title: "%", help: "Inclusive, of the whole", value: mean("inclusive"), show: share },
      { title: "Inclusive", value: mean("inclusive"), show: (value) => units.cell(value) },
      { title: "Exclusive", value: mean("exclusive"), show: (value) => units.cell(value) },
      {
        title: "Calls",
        help: "Calls of a timer, samples, or waits",
        value: mean("calls"),
        show: callCount,
      },
    ];
    if (selection.rankCount === 1 || selection.unitsIgnoreRange) return columns;
    const spread = remembered((row) => {
      const coverage = selection.coverage(row, this.spreadOf);
      if (coverage < LEAST_COVERAGE) return {};
      return {
        ...statistics(selection.byUnit(row, this.spreadOf, selection.units("ranks"))),
        isRough: coverage < 1,
      };
    });
    const show = (value, row) =>
      value === undefined ? "–" : (spread(row).isRough ? "≈" : "") + units.cell(value);
    for (const [title, name] of [
      ["Min", "min"],
      ["Max", "max"],
      ["Std. dev.", "deviation"],
    ]) {
      columns.push({
        title,
        help: `Of ${this.spreadOf}, over ranks`,
        value: (row) => spread(row)[name],
        show,
      });
    }
    return columns;
  }

  /** Finds the rows that match, and those on the way to them. */
  #findMatches() {
    const { query } = this.memory;
    [this.found, this.leadingToFound] = [new Set(), new Set()];
    const toVisit = query ? this.childrenOf(null).map((row) => ({ row })) : [];
    const search = new Search(query);
    for (let at = 0; at < toVisit.length; at++) {
      const { row, above } = toVisit[at];
      if (search.finds(row.site, row.places)) {
        this.found.add(row);
        for (let each = above; each && !this.leadingToFound.has(each.row); each = each.above)
          this.leadingToFound.add(each.row);
      }
      if (!this.isTopDown || toVisit.length > MOST_ROWS_SEARCHED) continue;
      for (const child of this.childrenOf(row)) toVisit.push({ row: child, above: toVisit[at] });
    }
    const more = toVisit.length > MOST_ROWS_SEARCHED ? " or more" : "";
    this.status.textContent = query && `${counted(this.found.size, "row")}${more} found`;
  }

  search(query) {
    const { memory } = this;
    if (!memory.query) memory.toggledBeforeSearch = memory.toggled;
    memory.query = query;
    memory.toggled = (!query && memory.toggledBeforeSearch) || new Set();
    this.#findMatches();
    this.draw();
    amendAddress();
  }

  /** Opens the costliest way down from the current row. */
  followHotPath() {
    const cost = (row) => selection.mean(row, this.spreadOf);
    const hottestIn = (row) => largestFirst(this.childrenOf(row), cost)[0];
    let row = this.shown.find((each) => each.row === this.memory.current)?.row ?? hottestIn(null);
    if (!row) return;
    this.memory.hot = new Set([row]);
    for (let next; (next = hottestIn(row)); row = next) {
      const leadsOn = row.site.kind === "timer" || row.site.kind === "context";
      if (!cost(next) || (!leadsOn && cost(next) < HOT_SHARE * cost(row))) break;
      this.#toggleTo(row, true);
      this.memory.hot.add(next);
    }
    this.memory.current = row;
    this.draw();
    this.#moveTo(row);
  }

  /** A chain with no fork opens at once. */
  #setOpen(row, isOpen) {
    if (!isOpen) this.#toggleTo(row, false);
    for (let each = isOpen && row; each;) {
      if (this.childrenOf(each).length) this.#toggleTo(each, true);
      each = this.childrenOf(each).length === 1 && this.childrenOf(each)[0];
    }
    this.draw();
    this.#moveTo(row);
  }

  /** Only a fork indents, so that a long chain of calls stays readable. */
  #visibleRows() {
    const [{ query }, order] = [this.memory, this.#order];
    const key = (this.columns.find((column) => column.title === order.by) ?? this.columns[2]).value;
    const printedName = ({ site }) => `${isFrame(site)} ${site.name} ${site.place}`;
    const below = (above) => {
      const isNarrowed =
        query && (!above || (this.leadingToFound.has(above.row) && !this.found.has(above.row)));
      const all = this.childrenOf(above?.row ?? null);
      const rows = isNarrowed
        ? all.filter((row) => this.found.has(row) || this.leadingToFound.has(row))
        : all;
      const indent = above ? above.indent + (rows.length > 1 || above.hasSiblings) : 0;
      const level = (above?.level ?? 0) + 1;
      const inOrder = sortedBy(largestFirst(rows, this.columns[2].value), key, order.isRising);
      const alike = groupedBy(all, printedName);
      const hasTwin = (row) => isFrame(row.site) && alike.get(printedName(row)).length > 1;
      const shared = { above, indent, level, hasSiblings: rows.length > 1 };
      return inOrder
        .map((row) => ({ row, hasTwin: hasTwin(row), ...shared }))
        .reverse();
    };
    const visible = [];
    for (const toVisit = below(null); toVisit.length;) {
      visible.push(toVisit.pop());
      if (this.#isOpen(visible.at(-1).row))
        for (const each of below(visible.at(-1))) toVisit.push(each);
    }
    return visible;
  }

  #rowElement({ row, above, indent, level, hasTwin }) {
    const isTagged =
      !isFrame(row.site) && !(isWait(row.site) && above?.row.site.kind === row.site.kind);
    // One line can both compute and call.
    const tag = hasTwin ? TWIN_TAGS[row.site.kind] : isTagged && row.site.kind;
    const isOpen = this.#isOpen(row);
    const canOpen = this.childrenOf(row).length > 0;
    const toggle = el("span.toggle", {
      onclick: canOpen && (() => this.#setOpen(row, !isOpen)),
      ondblclick: (event) => event.stopPropagation(),
    });
    const attributes = {
      role: "row",
      tabindex: -1,
      "aria-level": level,
      "aria-expanded": canOpen && String(isOpen),
      onclick: () => this.#moveTo(row),
      ondblclick: () => this.onOpen(row),
    };
    const marks = (this.found.has(row) ? ".found" : "") + (this.memory.hot.has(row) ? ".hot" : "");
    return el(
      `tr${marks}`,
      attributes,
      el(
        "td.text",
        el(
          "div.branch",
          { style: { paddingLeft: `min(${14 * indent}px, 50%)` } },
          toggle,
          nameOf(row, { tag }),
        ),
      ),
      this.columns.slice(1).map(({ value, show }) => el("td", show(value(row), row))),
    );
  }

  draw() {
    const visible = this.#visibleRows();
    this.most = Math.max(
      this.most,
      visible.findIndex(({ row }) => row === this.memory.current) + 20,
    );
    this.shown = visible.slice(0, this.most);
    for (const each of this.shown) each.element = this.#rowElement(each);
    const onSort = (order) => {
      this.memory.order = order;
      this.draw();
      amendAddress();
    };
    const headings = this.columns.map((column) =>
      sortHeading(column.title, this.#order, onSort, column),
    );
    const { scrollTop } = this.element;
    this.#markCurrent();
    keepingFocus(() =>
      fill(
        this.element,
        el(
          "table",
          { role: "treegrid" },
          el("thead", el("tr", headings)),
          el(
            "tbody",
            this.shown.map((each) => each.element),
          ),
        ),
        !visible.length && hint("No name has that in it."),
        visible.length > this.most &&
          hint(
            `${fixed(this.most)} of ${fixed(visible.length)} rows. `,
            button("Show more", () => this.draw((this.most *= 3))),
          ),
      ),
    );
    this.element.scrollTop = scrollTop;
    return this;
  }

  #markCurrent() {
    const current = this.shown.find(({ row }) => row === this.memory.current);
    for (const each of this.shown) {
      each.element.setAttribute("aria-selected", String(each === current));
      each.element.dataset.key = each === current ? "current row" : "";
      each.element.tabIndex = each === (current ?? this.shown[0]) ? 0 : -1;
    }
    return current?.element;
  }

  #moveTo(row) {
    if (!row) return;
    this.memory.current = row;
    const element = this.#markCurrent();
    element?.focus({ preventScroll: true });
    element?.scrollIntoView({ block: "nearest" });
    this.#rememberPlace();
    this.onCurrent(row);
    amendAddress();
  }

  /** Moves to what a search has found, and by preference to a row with just that name. */
  focus() {
    const search = new Search(this.memory.query);
    const found = this.shown.filter(({ row }) => this.found.has(row));
    const best = found.find(({ row }) => search.names(row.site)) ?? found[0] ?? this.shown[0];
    this.#moveTo(best?.row);
  }

  #onKey(event) {
    const index = this.shown.findIndex(({ element }) => element === event.target);
    if (index < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    const { row, above } = this.shown[index];
    const isOpen = this.#isOpen(row) && this.childrenOf(row).length > 0;
    const step = (count) => () =>
      this.#moveTo(this.shown[Math.min(Math.max(index + count, 0), this.shown.length - 1)].row);
    const action = {
      ArrowDown: step(1),
      ArrowUp: step(-1),
      PageDown: step(20),
      PageUp: step(-20),
      Home: step(-Infinity),
      End: step(Infinity),
      ArrowRight: isOpen ? step(1) : () => this.#setOpen(row, true),
      ArrowLeft: () => (isOpen ? this.#setOpen(row, false) : this.#moveTo(above?.row)),
      Enter: () => this.onOpen(row),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
