// The page of a scaling study. scaling_page.py makes its data.
"use strict";

const SERIES = 9;
const PLOT_HEIGHT = 300;
const LEGEND_ROW = 20;
const LEGEND_LETTERS = 30; // so that two fit side by side

const seriesColour = (index) => colour(index < SERIES ? `series-${index}` : "others");
const isByRanks = (runs) => runs.every((run) => run.threads === runs[0].threads);
const sizeName = (runs) => (isByRanks(runs) ? "Ranks" : "Ranks × threads");
const figure = (value, digits = 3) => (value === null ? "–" : value.toFixed(digits));

/** A long one loses its namespaces first. */
function legendName(name) {
  const brief = name.length > LEGEND_LETTERS ? name.replace(/\b(\w+::)+(?=\w+::)/, "") : name;
  return plotText(brief.length > LEGEND_LETTERS ? `${brief.slice(0, LEGEND_LETTERS - 1)}…` : brief);
}

/** The last column is text, and so are the first `labels`. */
function tableOf(headings, rows, labels = 0) {
  const cell = (tag, text, index, row) =>
    index === row.length - 1
      ? el(`${tag}.text`, { title: text }, text)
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
  function curve(name, values, index, whole = name) {
    const means = distinct.map((size) => {
      const own = values.filter((value, at) => sizes[at] === size && value !== null);
      return own.length ? own.reduce((a, b) => a + b) / own.length : null;
    });
    const shared = { name: legendName(name), legendgroup: String(index), marker: { color: seriesColour(index) } };
    const text = values.map((value, at) => hoverText(whole, runs[at].source, value?.toPrecision(4)));
    return [
      { ...shared, x: distinct, y: means, mode: "lines", hoverinfo: "skip" },
      { ...shared, x: sizes, y: values, mode: "markers", showlegend: false, text, hoverinfo: "text" },
    ];
  }

  const ideal = (y) => ({ name: "ideal", x: distinct, y, mode: "lines", line: { dash: "dot", color: colour("muted") } });
  const growth = distinct.map((size) => size / distinct[0]);
  const least = Math.floor(Math.log2(Math.min(...runs.map((run) => run.speed_up))));
  const gains = [...Array.from({ length: -least }, (_, step) => 2 ** (least + step)), ...growth];
  const fromZero = (title, more) => axis(title, { rangemode: "tozero", ...more });

  function breakdown(title, yaxis, value) {
    const traces = study.parts.map((part, index) => ({
      type: "bar",
      name: legendName(part.short),
      x: runs.map((_, at) => at),
      y: part.seconds.map(value),
      marker: { color: seriesColour(index) },
      hovertext: part.seconds.map((time, at) =>
        hoverText(part.name, `${figure(time)} s, ${figure((100 * time) / runs[at].time, 1)}%`),
      ),
      hoverinfo: "text",
    }));
    const ticks = { tickvals: runs.map((_, at) => at), ticktext: runs.map((run) => run.size) };
    return chart(title, traces, { barmode: "stack", xaxis: axis(sizeName(runs), ticks), yaxis });
  }

  function memory(title, column) {
    const rows = study.memory.filter((row) => row[column] !== null).sort((a, b) => b[column] - a[column]);
    const classes = [...new Set(rows.map((row) => row.class))].slice(0, SERIES);
    const bytes = (name) => runs.map((_, at) => rows.find((row) => row.class === name && row.run === at)?.[column] ?? null);
    const traces = classes.flatMap((name, index) => curve(name, bytes(name), index));
    return rows.length > 0 && chart(title, traces, { xaxis: sizeAxis(), yaxis: fromZero("Bytes", { tickformat: "~s" }) });
  }

  const largest = study.events.slice(0, SERIES);
  const correlated = largest.map((event, index) => ({
    name: `${legendName(event.short)} (r = ${figure(event.correlation, 2)})`,
    x: runs.map((run) => run.time),
    y: event.seconds,
    mode: "markers",
    marker: { color: seriesColour(index), size: 9 },
    text: runs.map((run) => hoverText(event.name, run.source)),
    hoverinfo: "text",
  }));
  return [
    chart("Speed-up", [...curve("measured", runs.map((run) => run.speed_up), 0), ideal(growth)], {
      xaxis: sizeAxis(),
      yaxis: axis("Against the smallest run", { type: "log", tickvals: gains, ticktext: gains.map((g) => `${+g.toFixed(2)}`) }),
    }),
    chart("Efficiency", [...curve("measured", runs.map((run) => run.efficiency), 0), ideal(growth.map(() => 1))], {
      xaxis: sizeAxis(),
      yaxis: fromZero("", { tickformat: ".0%" }),
    }),
    breakdown("Breakdown, in seconds", axis("Seconds"), (time) => time),
    breakdown("Breakdown, in shares", axis("", { tickformat: ".0%" }), (time, at) => time / runs[at].time),
    largest.length > 0 && [
      chart("The largest events", largest.flatMap((e, index) => curve(e.short, e.seconds, index, e.name)), {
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
  const measures = (run) => [figure(run.time), figure(run.speed_up, 2), `${figure(100 * run.efficiency, 0)}%`];
  const runRows = runs.map((run) => [`${run.ranks}`, `${run.threads}`, ...measures(run), run.source]);
  const differences = setup.flatMap(([aspect, values]) => values.map((value, at) => [aspect, runs[at].size, value]));
  const eventRows = events.map((event) => [figure(event.correlation, 2), ...event.seconds.map((s) => figure(s)), event.name]);
  const cards = [
    differences.length > 0 && card("The set-up differs", tableOf(["Aspect", sizeName(runs), "Value"], differences, 1)),
    card(study.title, tableOf(["Ranks", "Threads", "Seconds", "Speed-up", "Efficiency", "Run"], runRows)),
    el("div.cards", charts(study)),
    card(`Each event's own seconds, by ${sizeName(runs).toLowerCase()}`, tableOf(["Correlation", ...runs.map((run) => run.size), "Name"], eventRows)),
  ];
  releasingCharts(() => fill(main, ...cards));
}

pageData().then((study) => {
  const main = document.body.appendChild(el("main"));
  matchMedia("(prefers-color-scheme: dark)").onchange = () => draw(study, main);
  draw(study, main);
  main.ariaBusy = "false";
});
