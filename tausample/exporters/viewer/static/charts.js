// Plotly, in the page's colours and with names kept as text.
"use strict";

const pendingCharts = new Set();
let plotlyStarted;

/** It takes most of a second, so it waits for the first chart, and the text around that comes first. */
function startPlotly() {
  return (plotlyStarted ??= attachment("plotly-source").then(async (source) => {
    if (!document.hidden)
      await new Promise((resume) => requestAnimationFrame(() => setTimeout(resume)));
    document.head.append(el("script", new TextDecoder().decode(source)));
  }));
}

/** One of the variables in base.css, for the theme in use. */
function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** Plotly reads tags and entities in any text that it is given. */
function plotText(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** Lines for a hover label, wrapped. */
function hoverText(...lines) {
  const wrapped = lines.filter(Boolean).flatMap((line) => line.match(/.{1,80}/gsu));
  return wrapped.map(plotText).join("<br>");
}

function axis(title, more = {}) {
  return {
    title: { text: plotText(title), standoff: 8, font: { size: 12 } },
    gridcolor: colour("line"),
    linecolor: colour("line"),
    zeroline: false,
    automargin: true,
    ticks: "",
    exponentformat: "SI",
    ticklabelstandoff: 4,
    ...more,
  };
}

function chartBox(label, height) {
  return el("div.chart", { role: "img", "aria-label": label, style: { height: `${height}px` } });
}

/** Draws once `box` is on the page. `events` has handlers by Plotly's names, without plotly_. */
function plot(box, traces, layout, events = {}) {
  const font = {
    family: getComputedStyle(document.body).fontFamily,
    size: 12,
    color: colour("muted"),
  };
  const whole = {
    font,
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    margin: { l: 8, r: 12, t: 8, b: 8 },
    showlegend: false,
    hoverlabel: {
      align: "left",
      bgcolor: colour("card"),
      bordercolor: colour("muted"),
      font: { ...font, color: colour("text") },
    },
    ...layout,
  };
  const config = {
    displayModeBar: false,
    responsive: true,
    typesetMath: false,
    showTips: false,
    doubleClickDelay: 500,
  };
  const drawing = startPlotly()
    .then(async () => {
      if (!box.isConnected) return;
      await Plotly.react(box, traces, whole, config);
      for (const [name, handler] of Object.entries(events)) {
        box.removeAllListeners?.(`plotly_${name}`);
        box.on?.(`plotly_${name}`, handler);
      }
    })
    .finally(() => pendingCharts.delete(drawing));
  pendingCharts.add(drawing);
  return box;
}

async function chartsDrawn() {
  while (pendingCharts.size) await Promise.all(pendingCharts);
}

/** Gives up the charts that `change` takes off the page: a browser has few WebGL contexts. */
function releasingCharts(change) {
  const before = document.querySelectorAll(".js-plotly-plot");
  change();
  for (const box of before) if (!box.isConnected) Plotly.purge(box);
}
