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
  const COLUMNS = ["Name", "%", "Inclusive", "Exclusive", "Calls", "Min", "Max", "Std. dev."];
  const firstPlaceInTree = () => ({
    order: { by: null },
    current: null,
    toggled: new Set(),
    toggledBeforeSearch: null,
    hot: new Set(),
    file: null, // one that was chosen in place of the current row's
  });
  const settings = {
    direction: "down",
    detail: "line",
    query: "",
    showsSource: null,
    ...firstPlaceInTree(),
  };
  const change = (changes) => redraw(Object.assign(settings, changes));
  const leftAt = new Map(); // the settings with which each listing was last shown, by its roots
  let table;

  keepInAddress("tree", settings, {
    direction: oneOf(DIRECTIONS.map(([direction]) => direction)),
    detail: oneOf(DETAILS.map(([detail]) => detail)),
    query: anyText,
    showsSource: optional(yesOrNo),
    order: sortOrder(COLUMNS),
    current: optional(rowForm),
    toggled: rowSetForm,
    hot: rowSetForm,
    file: optional(fileForm),
  });

  function rootRows({ direction, detail }) {
    if (direction === "flat") return tree.flat(detail);
    const level = detail === "line" ? "exact" : detail;
    return direction === "down" ? tree.topDown(level) : tree.bottomUp(level);
  }

  /** Changes the direction or the detail, and returns to where that listing was left. */
  function changeListing(changes) {
    const { direction, detail, query, showsSource } = { ...settings, ...changes };
    leftAt.set(rootRows(settings), { ...settings });
    const earlier = leftAt.get(rootRows({ direction, detail }));
    const place = earlier?.query === query ? earlier : firstPlaceInTree();
    change({ ...place, direction, detail, showsSource });
  }

  function sourceOf(row, onChoose) {
    if (settings.file !== null) return sourcePane({ file: settings.file, line: 0 }, onChoose);
    return sourcePane(row ? placeInSource(row) : firstPlace(), onChoose);
  }

  function followHotPath() {
    if (settings.direction === "flat") changeListing({ direction: "down" });
    table?.followHotPath();
  }

  function draw() {
    if (!selection.whole(0)) return nothingMeasured();
    const showsSource = settings.showsSource ?? profile.files.some(({ lines }) => lines.length);
    const spreadOf = settings.direction === "down" ? "inclusive" : "exclusive";
    const roots = rootRows(settings);
    const onOpen = (row) =>
      showAcrossRanks(rowQuantity(row), selection.mean(row, spreadOf) ? spreadOf : "inclusive");
    const [about, source] = [el("div.about"), el("section.card", { "aria-label": "Source" })];
    const showRow = (row) => {
      fill(
        about,
        row
          ? [button("Across ranks", () => onOpen(row)), el("p.whole-name", row.site.whole)]
          : hint("Click a row, or move with the arrow keys. Enter shows it across ranks."),
      );
      if (showsSource) fill(source, sourceOf(row, (file) => change({ file })));
    };
    const onCurrent = (row) => {
      settings.file = null;
      showRow(row);
    };
    const isTopDown = settings.direction === "down";
    table = new TreeTable(roots, settings, { spreadOf, isTopDown, onCurrent, onOpen }).draw();
    showRow(settings.current);
    const search = searchBox(settings.query, (query) => table.search(query));
    search.addEventListener(
      "keydown",
      (event) =>
        ["Enter", "ArrowDown"].includes(event.key) && (event.preventDefault(), table.focus()),
    );
    const spread = table.columns.length > 5 ? `; min, max and deviation of ${spreadOf}` : "";
    return [
      toolbar(
        segmented("Direction", DIRECTIONS, settings.direction, (direction) =>
          changeListing({ direction }),
        ),
        hasSamples() &&
          segmented("Detail", DETAILS, settings.detail, (detail) => changeListing({ detail })),
        button("Hot path", followHotPath, {
          title: "Open the costliest way down from the current row (h)",
        }),
        button("Source", () => change({ showsSource: !showsSource }), {
          "aria-pressed": String(showsSource),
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
        showsSource && source,
      ),
    ];
  }

  views.push({ id: "tree", title: "Call tree", draw, keys: { h: followHotPath } });
}
