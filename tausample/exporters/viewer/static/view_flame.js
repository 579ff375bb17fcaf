// The flame graph: timers at the bottom, stacks on them, and each wait on top of its stack.
"use strict";

{
  const ROW_HEIGHT = 21;
  const MOST_ROWS = 150;
  const CALLERS_IN_SIGHT = 4; // beneath the box that is zoomed on; scrolling shows the others
  const NARROWEST = 2; // pixels
  const CHARACTER_WIDTH = 6.9;
  const CATEGORIES = ["user", "library", "Python", "Python-library", "MPI", "kernel", "blocked", "preempted"];
  const inWords = (category) => category.replace("-", " ");
  const memory = { withWaits: true, query: "", zoom: [] };
  const change = (changes) => redraw(Object.assign(memory, changes));
  keepInAddress("flame", memory, {
    withWaits: yesOrNo,
    query: anyText,
    zoom: listOf(anyText, { separator: "." }),
  });

  /** Boxes merge the nodes of one function under one caller, whether they ran or waited. */
  function boxes() {
    const { exclusive: own, inclusive } = selection.totals(state.metric);
    const bySamples = tree.splitsBySamples && !state.metric;
    const empty = () => ({ value: 0, nodes: [], children: new Map() });
    const all = [{ key: "", site: tree.site(0), category: "user", depth: 0, ...empty(), nodes: [0] }];
    const above = (parent, site, category) => {
      const key = `${category} ${site.kind === "timer"} ${site.whole.replace(/^\[[A-Z]+] /, "")}`;
      if (!parent.children.has(key)) {
        all.push({ key, site, category, parent, depth: parent.depth + 1, ...empty() });
        parent.children.set(key, all.at(-1));
      }
      return parent.children.get(key);
    };
    const [boxOf, causeOf, timerOf] = [[all[0]], [null], [all[0]]];
    if (!bySamples) all[0].value = own[0];
    for (const node of tree.nodes.slice(1)) {
      const [site, parent] = [tree.site(node, "subject"), tree.parents[node]];
      const isBox = site.kind !== "context" && site.group !== "cause";
      boxOf[node] = isBox ? above(boxOf[parent], site, tree.codeCategory(node)) : boxOf[parent];
      if (isBox) boxOf[node].nodes.push(node);
      causeOf[node] = site.group === "cause" ? site : causeOf[parent];
      timerOf[node] = tree.isTimer[node] ? boxOf[node] : timerOf[parent];
      if (!own[node] || (bySamples && tree.isTimer[node])) continue;
      if (!isWait(site)) boxOf[node].value += own[node];
      else if (memory.withWaits) above(boxOf[node], causeOf[node], site.kind).value += own[node];
      // Where timers give the widths, each keeps only what nothing on top of it explains.
      if (!bySamples && !tree.isTimer[node]) timerOf[node].value -= own[node];
    }
    for (const box of all) box.value = Math.max(box.value, 0) / selection.rankCount;
    for (const box of all.slice(1).reverse()) box.parent.value += box.value;
    for (const box of all.filter(({ site }) => site.kind === "timer"))
      box.timed = sumOf(box.nodes, (node) => inclusive[node]) / selection.rankCount;
    return all;
  }

  /** The outer scopes of a C++ name go first. */
  function label({ name, kind }, room) {
    if (kind === "timer" && name.length + 8 <= room) return `${name} (timer)`;
    while (name.length > room && /^\w+::/.test(name)) name = name.slice(name.indexOf("::") + 2);
    return cut(name, room);
  }

  /** The boxes from the root's child up to this one. */
  const wayTo = (box) => (box.parent ? [...wayTo(box.parent), box] : []);
  const keysTo = (box) => wayTo(box).map(({ key }) => nameDigest(key));

  /** The box that is zoomed on, or its nearest caller that has any cost. */
  function zoomedBox(root) {
    let top = root;
    for (const digest of memory.zoom) {
      const next = [...top.children.values()].find(({ key }) => nameDigest(key) === digest);
      if (!next?.value) {
        messages.push("The box that was zoomed on is not in this flame graph.");
        break;
      }
      top = next;
    }
    return top;
  }

  function hoverLines(box, whole) {
    const { text } = unitsOf(state.metric);
    const { site, category, value, timed } = box;
    const kind = `${inWords(category)}${site.kind === "timer" ? " timer" : ""}`;
    const why = memory.withWaits ? "its samples and waits" : "its time on the CPU";
    return [
      category === site.kind ? site.whole : site.whole.replace(/^\[(SAMPLE|BLOCKED|PREEMPTED)] /, ""),
      `${text(value)}, ${percent(value, whole)}% · ${kind}`,
      timed > 0 && text(timed) !== text(value) && `The timer measured ${text(timed)}; the box has ${why}.`,
    ];
  }

  function drawChart(box, status, all, top) {
    const pixels = (each) => (box.clientWidth * Math.min(each.value, top.value)) / top.value;
    const shown = [top];
    for (const each of shown) {
      if (each.depth - top.depth + 1 >= MOST_ROWS) continue;
      for (const child of largestFirst([...each.children.values()], ({ value }) => value))
        if (pixels(child) >= NARROWEST) shown.push(child);
    }
    const rows = shown.at(-1).depth + 1;
    const isCaller = (each) => each.depth < top.depth;
    shown.unshift(...[all[0], ...wayTo(top)].filter(isCaller));
    const search = new Search(memory.query);
    const isFound = (each) => search.finds(each.site, each.nodes);
    const isFaint = (each) => (memory.query ? !isFound(each) : isCaller(each));
    const isBeneathFound = (each) =>
      each.parent && (isFound(each.parent) || isBeneathFound(each.parent));
    const foundValue = sumOf(
      all.filter((each) => isFound(each) && !isBeneathFound(each)),
      ({ value }) => value,
    );
    status.textContent =
      memory.query && `${percent(foundValue, all[0].value)}% is in what was found`;
    const indices = new Map(shown.map((each, index) => [each, String(index)]));
    const colourOf = remembered(colour);
    const room = (each) => Math.floor((pixels(each) - 8) / CHARACTER_WIDTH);
    const trace = {
      type: "icicle",
      branchvalues: "total",
      sort: false,
      tiling: { orientation: "v", flip: "y" },
      pathbar: { visible: false },
      ids: [...indices.values()],
      parents: shown.map((each) => indices.get(each.parent) ?? ""),
      // Plotly refuses a parent that rounding has left smaller than its children.
      values: shown.map((each) => Math.min(each.value, top.value) * (1 - 1e-9 * each.depth)),
      labels: shown.map((each) => (room(each) > 2 ? plotText(label(each.site, room(each))) : " ")),
      hoverinfo: "text",
      hovertext: shown.map((each) => hoverText(...hoverLines(each, all[0].value))),
      textinfo: "label",
      textposition: "middle left",
      leaf: { opacity: 1 },
      textfont: {
        family: "DejaVu Sans Mono, Menlo, Consolas, monospace",
        size: 11,
        color: shown.map((each) => colourOf(isFaint(each) ? "muted" : "on-flame")),
      },
      marker: {
        colors: shown.map((each) => colourOf(isFaint(each) ? "line" : `${each.category}-flame`)),
        line: { color: colour("card"), width: 0.5 },
      },
    };
    const icicleclick = ({ points: [{ id }] }) => {
      later(() => change({ zoom: keysTo(shown[id] === top ? (top.parent ?? top) : shown[id]) }));
      return false;
    };
    box.style.height = `${rows * ROW_HEIGHT}px`;
    const inSight = rows - Math.max(top.depth - CALLERS_IN_SIGHT, 0);
    box.parentElement.scrollTop = inSight * ROW_HEIGHT - box.parentElement.clientHeight;
    plot(
      box,
      [trace],
      {
        margin: { l: 0, r: 0, t: 0, b: 0 },
        height: rows * ROW_HEIGHT,
        uniformtext: { minsize: 11, mode: "show" },
      },
      { icicleclick },
    );
  }

  function draw() {
    const all = boxes();
    if (!selection.whole(0)) return nothingMeasured();
    const top = zoomedBox(all[0]);
    memory.zoom = keysTo(top);
    const [box, status] = [chartBox("Flame graph", 0), el("span.status", { role: "status" })];
    const refresh = () => top.value && box.isConnected && drawChart(box, status, all, top);
    queueMicrotask((memory.refresh = refresh));
    const search = keptSearchBox(memory, refresh);
    const zoomToFound = ({ key }) => {
      if (key !== "Enter") return;
      const wanted = new Search(memory.query);
      const found = largestFirst(
        all.filter(({ site, nodes, value }) => value && wanted.finds(site, nodes)),
        ({ value }) => value,
      );
      const best = found.find(({ site }) => wanted.names(site)) ?? found[0];
      if (best) change({ zoom: keysTo(best) });
    };
    search.addEventListener("keydown", zoomToFound);
    const present = CATEGORIES.filter((name) =>
      all.some(({ category, value }) => category === name && value),
    );
    return [
      toolbar(
        profile.hasWaits &&
          segmented(
            "Time",
            [
              [true, "All time"],
              [false, "On the CPU"],
            ],
            memory.withWaits,
            (withWaits) => change({ withWaits }),
          ),
        search,
        top.parent && button("Zoom out", () => change({ zoom: [] })),
        status,
      ),
      card(
        top.parent
          ? `${cut(top.site.name, 80)}: ${percent(top.value, all[0].value)}%`
          : "Flame graph",
        legend(present.map((name) => ({ name: capitalised(inWords(name)), colour: `${name}-flame` }))),
        top.value ? el("div.flame", { tabindex: 0 }, box) : hint("Nothing counted this metric."),
        hint(
          "A click zooms in on a box, and so does Enter after a search. Backspace goes one step back.",
          tree.splitsBySamples &&
            " A timer's box is as wide as the samples and waits in it; hovering gives its own figure.",
        ),
      ),
    ];
  }

  /** Labels are cut to their boxes' widths. */
  function onResize() {
    clearTimeout(memory.timeout);
    memory.timeout = setTimeout(() => memory.refresh?.(), 200);
  }

  const keys = { Backspace: () => change({ zoom: memory.zoom.slice(0, -1) }) };
  views.push({ id: "flame", title: "Flame graph", draw, keys, onResize });
}
