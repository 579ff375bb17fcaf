// The page of a scaling study. scaling_page.py makes its data.
"use strict";

const SERIES = 9;
const PLOT_HEIGHT = 300;
const LEGEND_ROW = 20;
const LEGEND_LETTERS = 30; // so that two fit side by side

// Names for which no colour is left are all grey, and these tell them apart.
const SYMBOLS = ["square", "diamond", "triangle-up", "cross", "x", "star", "triangle-down", "hexagon", "bowtie"];

const colourName = (index) => (index === null ? "others" : `series-${index}`);
const markerOf = (series, place) => ({
  color: colour(colourName(series.colour)),
  symbol: series.colour === null ? SYMBOLS[place % SYMBOLS.length] : "circle",
});
const percent = (value) => (value === null ? "–" : `${figure(100 * value, 0)}%`);
const isByRanks = (runs) => runs.every((run) => run.threads === runs[0].threads);
const sizeName = (runs) => (isByRanks(runs) ? "Ranks" : "Ranks × threads");
const figure = (value, digits = 3) => (value === null ? "–" : value.toFixed(digits));

/** A long one loses its namespaces first. */
function legendName(name) {
  const brief = name.length > LEGEND_LETTERS ? name.replace(/\b(\w+::)+(?=\w+::)/, "") : name;
  return plotText(brief.length > LEGEND_LETTERS ? `${brief.slice(0, LEGEND_LETTERS - 1)}…` : brief);
}

/** A name after a square in its colour, for the last column of a table. */
function colouredName(series) {
  const square = { display: "inline-block", width: "9px", height: "9px", marginRight: "7px" };
  const background = `var(--${colourName(series.colour)})`;
  return el("span", el("span.swatch", { style: { ...square, background } }), series.name);
}

/** The last column is text, and so are the first `labels`. */
function tableOf(headings, rows, labels = 0) {
  const cell = (tag, text, index, row) =>
    index === row.length - 1
      ? el(`${tag}.text`, { title: text.textContent ?? text }, text)
      : el(tag, { style: index < labels ? { textAlign: "left" } : {} }, text);
  const line = (tag, row) => el("tr", row.map((text, index) => cell(tag, text, index, row)));
  const body = el("tbody", rows.map((row) => line("td", row)));
  return el("div.table-box", el("table", el("thead", line("th", headings)), body));
}

/** The legend is beneath, where long names take no width from the plot. */
function chart(title, traces, layout) {
  const entries = traces.filter((trace) => trace.showlegend !== false);
  const columns = entries.some((trace) => trace.name.length > LEGEND_LETTERS) ? 1 : 2;
  const height = PLOT_HEIGHT + LEGEND_ROW * Math.ceil(entries.length / columns);
  const place = { x: 0, y: 0, xref: "container", yref: "container", yanchor: "bottom" };
  const legend = { orientation: "h", traceorder: "normal", maxheight: 0.5, ...place };
  return card(title, plot(chartBox(title, height), traces, { showlegend: true, legend, ...layout }));
}

function charts(study) {
  const { runs } = study;
  const sizes = runs.map((run) => (isByRanks(runs) ? run.ranks : run.workers));
  const distinct = [...new Set(sizes)];
  const sizeAxis = () =>
    axis(sizeName(runs), { type: "log", tickvals: distinct, ticktext: distinct.map(String) });

  /** A point for each run, and a line through the mean of each size. */
  function curve(name, values, marker, { whole = name, dash = "solid" } = {}) {
    const means = distinct.map((size) => {
      const own = values.filter((value, at) => sizes[at] === size && value !== null);
      return own.length ? own.reduce((a, b) => a + b) / own.length : null;
    });
    const shared = { name: legendName(name), legendgroup: whole, marker, line: { color: marker.color, dash } };
    const text = values.map((value, at) => hoverText(whole, runs[at].source, value?.toPrecision(4)));
    return [
      { ...shared, x: distinct, y: means, mode: "lines+markers", hoverinfo: "skip" },
      { ...shared, x: sizes, y: values, mode: "markers", showlegend: false, text, hoverinfo: "text" },
    ];
  }

  const ideal = (y) => ({ name: "ideal", x: distinct, y, mode: "lines", line: { dash: "dot", color: colour("muted") } });
  const growth = distinct.map((size) => size / distinct[0]);
  const least = Math.floor(Math.log2(Math.min(...runs.map((run) => run.speed_up))));
  const gains = [...Array.from({ length: -least }, (_, step) => 2 ** (least + step)), ...growth];
  const fromZero = (title, more) => axis(title, { rangemode: "tozero", ...more });

  function breakdown(title, yaxis, value) {
    const traces = study.parts.map((part) => ({
      type: "bar",
      name: legendName(part.short),
      x: runs.map((_, at) => at),
      y: part.seconds.map(value),
      marker: { color: colour(colourName(part.colour)) },
      hovertext: part.seconds.map((time, at) =>
        hoverText(part.name, `${figure(time)} s, ${figure((100 * time) / runs[at].time, 1)}%`),
      ),
      hoverinfo: "text",
    }));
    const ticks = { tickvals: runs.map((_, at) => at), ticktext: runs.map((run) => run.size) };
    return chart(title, traces, { barmode: "stack", xaxis: axis(sizeName(runs), ticks), yaxis });
  }

  const bytesOf = (row) => Math.max(row.allocated, row.peak);
  const bySize = [...study.memory].sort((a, b) => bytesOf(b) - bytesOf(a));
  const classes = [...new Set(bySize.map((row) => row.class))].slice(0, SERIES);

  function memory(title, column) {
    const rows = study.memory.filter((row) => row[column] !== null);
    const bytes = (name) => runs.map((_, at) => rows.find((row) => row.class === name && row.run === at)?.[column] ?? null);
    const traces = classes.flatMap((name, index) =>
      rows.some((row) => row.class === name) ? curve(name, bytes(name), markerOf({ colour: index })) : [],
    );
    return rows.length > 0 && chart(title, traces, { xaxis: sizeAxis(), yaxis: fromZero("Bytes", { tickformat: "~s" }) });
  }

  const largest = study.events.slice(0, SERIES);
  const correlated = largest.map((event, index) => ({
    name: `${legendName(event.short)} (r = ${figure(event.correlation, 2)})`,
    x: runs.map((run) => run.time),
    y: event.seconds,
    mode: "markers",
    marker: { ...markerOf(event, index), size: 9 },
    text: runs.map((run) => hoverText(event.name, run.source)),
    hoverinfo: "text",
  }));
  // The colours stand for parts of the program, so these curves have none.
  const plain = { color: colour("text") };
  const dashes = ["solid", "dash", "dashdot", "longdash"];
  const factors = study.factors
    .filter((factor) => factor.name !== "Parallel efficiency")
    .flatMap(({ name, values }, index) => curve(name, values, { ...plain, symbol: SYMBOLS[index] }, { dash: dashes[index] }));
  return [
    chart("Speed-up", [...curve("measured", runs.map((run) => run.speed_up), plain), ideal(growth)], {
      xaxis: sizeAxis(),
      yaxis: axis("Against the smallest run", { type: "log", tickvals: gains, ticktext: gains.map((g) => `${+g.toFixed(2)}`) }),
    }),
    chart("Efficiency", [...curve("measured", runs.map((run) => run.efficiency), plain), ideal(growth.map(() => 1))], {
      xaxis: sizeAxis(),
      yaxis: fromZero("", { tickformat: ".0%" }),
    }),
    factors.length > 0 &&
      chart("Where efficiency is lost", factors, { xaxis: sizeAxis(), yaxis: fromZero("", { tickformat: ".0%" }) }),
    breakdown("Breakdown, in seconds", axis("Seconds"), (time) => time),
    breakdown("Breakdown, in shares", axis("", { tickformat: ".0%" }), (time, at) => time / runs[at].time),
    largest.length > 0 && [
      chart("The largest events", largest.flatMap((e, index) => curve(e.short, e.seconds, markerOf(e, index), { whole: e.name })), {
        xaxis: sizeAxis(),
        yaxis: fromZero("Own seconds"),
      }),
      chart("Correlation with the run's time", correlated, { xaxis: axis("The run's seconds"), yaxis: fromZero("Own seconds") }),
    ],
    memory("Allocated by the mean rank", "allocated"),
    memory("Most live at once in a process", "peak"),
  ];
}

function draw(study, main) {
  const { runs, setup, events } = study;
  const measures = (run) => [figure(run.time), figure(run.speed_up, 2), percent(run.efficiency)];
  const runRows = runs.map((run) => [`${run.ranks}`, `${run.threads}`, ...measures(run), run.source]);
  const differences = setup.flatMap(([aspect, values]) => values.map((value, at) => [aspect, runs[at].size, value]));
  const eventRows = events.map((event) => [figure(event.correlation, 2), ...event.seconds.map((s) => figure(s)), colouredName(event)]);
  const sizes = runs.map((run) => run.size);
  const bySize = `by ${sizeName(runs).toLowerCase()}`;
  const indented = ({ name, depth }) => el("span", { style: { paddingLeft: `${1.5 * depth}em` } }, name);
  const factorRows = study.factors.map((factor) => [...factor.values.map(percent), indented(factor)]);
  const findingRows = study.findings.map((finding) => [...finding.seconds.map((s) => figure(s)), finding.name]);
  const cards = [
    el("h1", study.title),
    differences.length > 0 && card("The set-up differs", tableOf(["Aspect", sizeName(runs), "Value"], differences, 1)),
    card("Runs", tableOf(["Ranks", "Threads", "Seconds", "Speed-up", "Efficiency", "Run"], runRows)),
    factorRows.length > 0 &&
      card(`POP's factors, ${bySize}`, tableOf([...sizes, "Factor"], factorRows), study.largestLoss && el("p", study.largestLoss)),
    findingRows.length > 0 &&
      card(`Findings, with the seconds that a cure could save, ${bySize}`, tableOf([...sizes, "Finding"], findingRows)),
    el("div.cards", charts(study)),
    card(`Each event's own seconds, ${bySize}`, tableOf(["Correlation", ...sizes, "Name"], eventRows)),
  ];
  releasingCharts(() => fill(main, ...cards));
}

pageData().then((study) => {
  const main = document.body.appendChild(el("main"));
  matchMedia("(prefers-color-scheme: dark)").onchange = () => draw(study, main);
  draw(study, main);
  main.ariaBusy = "false";
});
