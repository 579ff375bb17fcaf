// The communication matrix.
"use strict";

{
  const MOST_CELLS = 200; // along a side
  const MOST_LABELLED = 12;
  const ANY_RANK = -1; // the source of what a call has received, which is not recorded by sender
  const inBytes = (value) => withPrefix(value, "B");
  const MEASURES = {
    bytes: { title: "Bytes", value: (flow) => flow.bytes, label: inBytes },
    messages: { title: "Messages", value: (flow) => flow.messages, label: withPrefix },
    mean: { title: "Mean size", value: (flow) => flow.bytes / flow.messages || 0, label: inBytes },
    waited: {
      title: "Waiting, ms",
      value: (flow) => flow.waited / 1e6,
      label: (value) => unitsOf(0).text(value * 1e6),
    },
  };
  const memory = {
    measure: "bytes",
    timer: null,
    isLogarithmic: false,
    corner: null,
    order: { by: "Bytes", isRising: false },
  };
  const change = (changes) => redraw(Object.assign(memory, changes));

  const timerOf = (node) => tree.site(node, "subject");
  const timersIn = (...tables) => [
    ...new Set(tables.flatMap(({ node }) => [...new Set(node)].map(timerOf))),
  ];
  const rankCount = () =>
    Math.max(
      profile.matrix.size,
      everything.units("ranks").rank(everything.units("ranks").count - 1) + 1,
    );
  const threeCounts = listOf(numberForm({ least: 0, isWhole: true }), { length: 3 });
  const cornerForm = {
    write: ({ top, left, span }) => threeCounts.write([top, left, span]),
    read(text) {
      const [top, left, span] = threeCounts.read(text) ?? [];
      const isInside = Math.max(top, left) < rankCount() && span > 0 && span <= rankCount();
      return isInside ? { top, left, span } : undefined;
    },
  };
  keepInAddress("matrix", memory, {
    measure: oneOf(Object.keys(MEASURES)),
    timer: optional(named(() => timersIn(profile.matrix.rows, profile.matrix.received), siteDigest)),
    isLogarithmic: yesOrNo,
    corner: optional(cornerForm),
    order: sortOrder(["From", "To", ...Object.values(MEASURES).map(({ title }) => title)]),
  });

  /** Whether the chosen call only receives, so that its messages have no known sender. */
  function showsReceived() {
    const { rows, received } = profile.matrix;
    if (memory.measure === "waited" || !timersIn(received).includes(memory.timer)) return false;
    return !rows.messages.some((count, row) => count && timerOf(rows.node[row]) === memory.timer);
  }

  /** Sums by pair, with `block` ranks going by the first of them. */
  function flows(rows, block, isInside) {
    const { block: merged } = profile.matrix;
    const size = rankCount();
    const ranks = new Set(selection.units("ranks").labels.map((rank) => rank - (rank % merged)));
    const [first, last] = selection.range;
    const sums = new Map();
    for (let row = 0; row < rows.source.length; row++) {
      if (
        !ranks.has(rows.rank[row]) ||
        (rows.slice && (rows.slice[row] < first || rows.slice[row] > last))
      )
        continue;
      if (
        (memory.timer && timerOf(rows.node[row]) !== memory.timer) ||
        !isInside(rows.source[row], rows.target[row])
      )
        continue;
      const [source, target] = [rows.source[row], rows.target[row]].map((rank) =>
        rank === ANY_RANK ? rank : rank - (rank % block),
      );
      const key = source * size + target;
      if (!sums.has(key)) sums.set(key, { source, target, bytes: 0, messages: 0, waited: 0 });
      for (const name of ["bytes", "messages", "waited"]) sums.get(key)[name] += rows[name][row];
    }
    return [...sums.values()];
  }

  function ranksText(first, block) {
    if (first === ANY_RANK) return "any";
    return block > 1 ? `${first}-${first + block - 1}` : String(first);
  }

  /** The first ranks of the rows and columns that are in sight, and how many each stands for. */
  function cellsInSight(isReceived) {
    const size = rankCount();
    const { top, left, span } = memory.corner ?? { top: 0, left: 0, span: size };
    const block = profile.matrix.block * Math.ceil(span / MOST_CELLS / profile.matrix.block);
    const firsts = (start) =>
      Array.from(
        { length: Math.ceil(span / block) + 1 },
        (_, at) => start - (start % block) + at * block,
      ).filter((rank) => rank < Math.min(start + span, size));
    const [sources, targets] = [isReceived ? [ANY_RANK] : firsts(top), firsts(left)];
    const isInside = (source, target) =>
      source >= sources[0] &&
      source < sources.at(-1) + block &&
      target >= targets[0] &&
      target < targets.at(-1) + block;
    return { sources, targets, block, span, isInside };
  }

  function heatMap(rows, { sources, targets, block, span, isInside }) {
    const size = rankCount();
    const isReceived = sources[0] === ANY_RANK;
    const [z, hovertext, text] = [null, "", ""].map((blank) =>
      sources.map(() => targets.map(() => blank)),
    );
    const { title, value, label } = MEASURES[memory.measure];
    const shown = flows(rows, block, isInside).filter(value);
    if (!shown.length) return hint(`${title} is 0 for all these ranks and calls.`);
    for (const flow of shown) {
      const [row, column] = [
        (flow.source - sources[0]) / block,
        (flow.target - targets[0]) / block,
      ];
      z[row][column] = memory.isLogarithmic ? Math.log10(value(flow)) : value(flow);
      text[row][column] = label(value(flow));
      hovertext[row][column] = hoverText(
        `${ranksText(flow.source, block)} → ${ranksText(flow.target, block)}`,
        `${title}: ${anyNumber(value(flow))}`,
      );
    }
    const middles = (ranks) => ranks.map((rank) => rank + (block - 1) / 2);
    const gap = targets.length <= 64 ? 1 : 0;
    const trace = {
      type: "heatmap",
      x: middles(targets),
      y: middles(sources),
      z,
      hovertext,
      hoverinfo: "text",
      hoverongaps: false,
      xgap: gap,
      ygap: gap,
      colorscale: heatScale(),
      ...(memory.isLogarithmic ? {} : { zmin: 0, zmax: statistics(shown.map(value)).max || 1 }),
      colorbar: {
        thickness: 12,
        outlinewidth: 0,
        exponentformat: "SI",
        title: {
          text: memory.isLogarithmic ? `log₁₀ of ${title}` : title,
          side: "right",
          font: { size: 12 },
        },
      },
      ...(targets.length <= MOST_LABELLED ? { text, texttemplate: "%{text}" } : {}),
    };
    const ticks = {
      showgrid: false,
      constrain: "domain",
      showline: true,
      mirror: true,
      dtick: span <= 16 ? 1 : undefined,
    };
    const layout = {
      xaxis: axis(memory.measure === "waited" ? "the rank that waited" : "to rank", {
        ...ticks,
        side: "top",
      }),
      yaxis: axis(memory.measure === "waited" ? "the rank that it waited for" : "from rank", {
        ...ticks,
        autorange: "reversed",
        ...(isReceived ? { tickvals: middles(sources), ticktext: ["any"], fixedrange: true } : { scaleanchor: "x" }),
      }),
    };
    const relayout = (changes) => {
      const [xs, ys] = ["xaxis", isReceived ? "xaxis" : "yaxis"].map((name) =>
        [0, 1].map((end) => Math.max(Math.round(changes[`${name}.range[${end}]`]), 0)),
      );
      if ([...xs, ...ys].some(Number.isNaN)) return;
      const corner = {
        left: Math.min(...xs, size - 1),
        top: Math.min(...ys, size - 1),
        span: Math.min(Math.max(Math.abs(xs[1] - xs[0]), Math.abs(ys[1] - ys[0])) + 1, size),
      };
      later(() => change({ corner }));
    };
    const doubleclick = () => later(() => change({ corner: null }));
    const height = isReceived ? 180 : Math.min(innerWidth - 60, Math.max(innerHeight - 230, 360), 560);
    return [
      plot(chartBox("Communication matrix", height), [trace], layout, { relayout, doubleclick }),
      isReceived && hint("This call's messages are recorded by their receiver, and not by sender."),
      hint(`${block > 1 ? `Each cell sums ${block} by ${block} ranks. ` : ""}Drag to zoom in.`),
    ];
  }

  function draw() {
    const { rows, received, block } = profile.matrix;
    if (!rows.source.length) {
      return nothingHere(
        "No messages between ranks were recorded",
        "tausample run records those of MPI and OpenSHMEM with no option. TAU does with TAU_COMM_MATRIX=1. Collectives are under Events.",
      );
    }
    const measures = Object.entries(MEASURES).filter(
      ([name]) => name !== "waited" || rows.waited.some(Boolean),
    );
    const timers = timersIn(rows, received);
    const isReceived = showsReceived();
    const [table, cells] = [isReceived ? received : rows, cellsInSight(isReceived)];
    const pairs = flows(table, block, cells.isInside).filter(MEASURES[memory.measure].value);
    const columns = [
      { title: "From", value: (flow) => flow.source, show: (rank) => ranksText(rank, block) },
      { title: "To", value: (flow) => flow.target, show: (rank) => ranksText(rank, block) },
      ...measures.filter(([name]) => !isReceived || name !== "waited").map(([name, { title, value }]) => ({
        title,
        value,
        show: (amount) => (name === "waited" ? milliseconds(amount * 1e6) : fixed(amount)),
      })),
    ];
    return [
      toolbar(
        segmented(
          "Measure",
          measures.map(([name, { title }]) => [name, title]),
          memory.measure,
          (measure) => change({ measure, order: { by: MEASURES[measure].title, isRising: false } }),
        ),
        segmented(
          "Scale",
          [
            [false, "Linear"],
            [true, "Logarithmic"],
          ],
          memory.isLogarithmic,
          (isLogarithmic) => change({ isLogarithmic }),
        ),
        timers.length > 1 &&
          dropDown(
            "In",
            [[null, "All calls"], ...timers.map((site) => [site, cut(distinctName(site), 60)])],
            memory.timer,
            (timer) => change({ timer }),
          ),
        memory.corner && button("Zoom out", () => change({ corner: null })),
      ),
      state.range &&
        !table.slice &&
        notice("This shows the whole run: a page this large has no time slices for messages."),
      el(
        "div.cards",
        card("Matrix", heatMap(table, cells)),
        card("Pairs", dataTable(columns, pairs, { order: memory.order, most: 18 })),
      ),
    ];
  }

  views.push({ id: "matrix", title: "Messages", draw });
}
