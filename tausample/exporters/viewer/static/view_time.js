// The run over time. Dragging selects a range for every view.
"use strict";

function selectRange(range) {
  const isPart = range && range[1] - range[0] + 1 < profile.slices.length;
  later(() => update({ range: isPart ? range : null }));
}

/** The least of 1, 2 or 5 times a power of ten. With few bars, Plotly would label each one's start. */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least);
}

function runOverTime(stackBy, height) {
  const { slices } = profile;
  const series = seriesOf(stackBy);
  const layers = withValues(series, seriesBySlice(series));
  const totals = slices.map((_, slice) => sumOf(layers, (layer) => layer.values[slice]));
  const [first, last] = selection.range;
  const lengths = slices.map(([start, end]) => end - start);
  const rankCount = profile.bySlice ? everything.rankCount : selection.rankCount;
  const heightOf = (value, slice) =>
    series.metric ? value / lengths[slice] / rankCount : (100 * value) / totals[slice];
  const traces = layers.map((layer) => ({
    type: "bar",
    x: slices.map(([start]) => start),
    offset: 0,
    width: lengths,
    y: Array.from(layer.values, heightOf),
    marker: {
      color: colour(layer.colour),
      line: { width: 0 },
      opacity: slices.map((_, slice) => (slice >= first && slice <= last ? 1 : 0.25)),
    },
    hoverinfo: "text",
    hovertext: slices.map((_, slice) =>
      hoverText(
        layer.whole,
        `${percent(layer.values[slice], totals[slice])}% from ${rangeText([slice, slice])}`,
      ),
    ),
  }));
  const shares = { range: [0, 100], ticksuffix: "%", tickvals: [0, 50, 100] };
  const layout = {
    barmode: "stack",
    hovermode: "closest",
    dragmode: "select",
    selectdirection: "h",
    xaxis: axis("", {
      range: [slices[0][0], slices.at(-1)[1]],
      ticksuffix: " s",
      tick0: 0,
      dtick: roundStep((slices.at(-1)[1] - slices[0][0]) / 10),
      showgrid: false,
    }),
    yaxis: axis(series.metric ? `${profile.metrics[series.metric]} a second` : "", {
      fixedrange: true,
      ...(series.metric ? {} : shares),
    }),
    newselection: { line: { color: colour("text") } },
  };
  const events = {
    selected: (event) =>
      event?.range &&
      selectRange(slicesBetween(Math.min(...event.range.x), Math.max(...event.range.x))),
    // Plotly reports a double click in either way, by whether it has a selection of its own.
    doubleclick: () => selectRange(null),
    deselect: () => selectRange(null),
  };
  return [
    height > 200 && legend(layers),
    plot(chartBox("The run over time", height), traces, layout, events),
  ];
}

{
  const memory = { stackBy: "parts" };
  keepInAddress("time", memory, { stackBy: oneOf(SERIES_KINDS) });

  function selectSeconds(from, to) {
    const range = slicesBetween(from, to);
    const run = rangeText(everything.range);
    if (range) selectRange(range);
    else if (from >= everything.seconds[1] || to <= everything.seconds[0])
      refuse(`That is outside the run, which goes from ${run}.`);
    else refuse(`From (${anyNumber(from, 4)} s) must be earlier than To (${anyNumber(to, 4)} s).`);
  }

  /** A table's rows have the colours of their layers, while the chart is stacked by their kind. */
  function coloursFor(kind) {
    if (memory.stackBy !== kind) return undefined;
    const { layers, addedTo } = seriesOf(kind);
    return (row) => layers[addedTo[row.nodes[0]]].colour;
  }

  function draw() {
    if (!selection.whole(0) && !state.range) return nothingMeasured();
    if (profile.slices.length < 2) {
      return nothingHere(
        "This profile has no time axis",
        "It holds only totals, as TAU's own profiles and very short runs do. tausample run records in slices of time.",
      );
    }
    const [from, to] = selection.seconds;
    const secondsBox = (label, seconds, onChange) => {
      const box = numberBox(label, Number(seconds.toFixed(3)), onChange, { isInSeconds: true });
      return el("span.field", field(label, box), el("span", "s"));
    };
    const when = rangeText(selection.meansIgnoreRange ? everything.range : selection.range);
    return [
      toolbar(
        seriesSwitch(memory.stackBy, (stackBy) => redraw(Object.assign(memory, { stackBy }))),
        secondsBox("From", from, (value) => selectSeconds(value ?? 0, to)),
        secondsBox("To", to, (value) => selectSeconds(from, value ?? Infinity)),
        state.range && button("Whole run", () => update({ range: null })),
      ),
      profile.bySlice &&
        !selection.hasAllRanks &&
        notice("The chart shows all ranks: a page this large has no time slices for single ones."),
      card(
        "The run over time",
        runOverTime(memory.stackBy, 320),
        hint(
          "Drag to select a range; every view then shows only that. A double click shows the whole run.",
        ),
      ),
      el(
        "div.cards",
        hasSamples() &&
          card(
            `Hot spots, ${when}`,
            hotSpots(isFrame, 10, coloursFor("functions")) || hint("No samples fall in this range."),
          ),
        card(
          `Timers, ${when}`,
          hotSpots((site) => site.kind === "timer", 10, coloursFor("timers")),
        ),
      ),
    ];
  }

  views.push({ id: "time", title: "Over time", draw });
}
