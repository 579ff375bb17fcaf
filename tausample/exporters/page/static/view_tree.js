// The hybrid tree as a table, top-down, bottom-up or flat, beside the source.
"use strict";

{
  const DIRECTIONS = [
    ["down", "Top-down"],
    ["up", "Bottom-up"],
    ["flat", "Flat"],
  ];
  const DETAILS = [
    ["line", "Lines"],
    ["function", "Functions"],
  ];
  const settings = { direction: "down", detail: "line", query: "", showsSource: null };
  const change = (changes) => redraw(Object.assign(settings, changes));
  const memories = new Map();
  let table;

  function rootRows({ direction, detail }) {
    if (direction === "flat") return tree.flat(detail);
    const level = detail === "line" ? "exact" : detail;
    return direction === "down" ? tree.topDown(level) : tree.bottomUp(level);
  }

  function memoryFor(roots, spreadOf) {
    const order = { by: capitalised(spreadOf), isRising: false };
    const open = new Set(settings.direction === "down" ? roots : []);
    if (!memories.has(roots)) memories.set(roots, { open, order, query: "", current: null });
    return memories.get(roots);
  }

  function followHotPath() {
    if (settings.direction === "flat") change({ direction: "down" });
    table?.followHotPath();
  }

  function draw() {
    if (!selection.whole(0)) return nothingMeasured();
    settings.showsSource ??= profile.files.some(({ lines }) => lines.length);
    const spreadOf = settings.direction === "down" ? "inclusive" : "exclusive";
    const roots = rootRows(settings);
    const memory = memoryFor(roots, spreadOf);
    const onOpen = (row) =>
      showAcrossRanks(rowQuantity(row), selection.mean(row, spreadOf) ? spreadOf : "inclusive");
    const [about, source] = [el("div.about"), el("section.card", { "aria-label": "Source" })];
    const onCurrent = (row) => {
      fill(
        about,
        row
          ? [button("Across ranks", () => onOpen(row)), el("p.whole-name", row.site.whole)]
          : hint("Click a row, or move with the arrow keys. Enter shows it across ranks."),
      );
      if (settings.showsSource) fill(source, sourcePane(row));
    };
    table = new TreeTable(roots, memory, {
      spreadOf,
      searchesBelow: settings.direction === "down",
      onCurrent,
      onOpen,
    });
    if (memory.query === settings.query) table.draw();
    else table.search(settings.query);
    onCurrent(memory.current);
    const search = searchBox(settings.query, (query) => table.search((settings.query = query)));
    search.addEventListener(
      "keydown",
      (event) =>
        ["Enter", "ArrowDown"].includes(event.key) && (event.preventDefault(), table.focus()),
    );
    const spread = table.columns.length > 5 ? `; min, max and deviation of ${spreadOf}` : "";
    return [
      toolbar(
        segmented("Direction", DIRECTIONS, settings.direction, (direction) =>
          change({ direction }),
        ),
        hasSamples() &&
          segmented("Detail", DETAILS, settings.detail, (detail) => change({ detail })),
        button("Hot path", followHotPath, {
          title: "Open the costliest way down from the current row (h)",
        }),
        button("Source", () => change({ showsSource: !settings.showsSource }), {
          "aria-pressed": String(settings.showsSource),
        }),
        search,
        table.status,
      ),
      el(
        "div.panes",
        el(
          "section.card",
          { "aria-label": "Tree" },
          el(
            "h2",
            `${state.metric ? profile.metrics[state.metric] : "Milliseconds"}, ${whoIsShown()}${spread}`,
          ),
          table.element,
          about,
        ),
        settings.showsSource && source,
      ),
    ];
  }

  views.push({ id: "tree", title: "Call tree", draw, keys: { h: followHotPath } });
}
