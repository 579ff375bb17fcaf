// The run over time. Dragging selects a range for every view.
"use strict";

/** Whole slices, by their middles, as --from and --to do; or those that a shorter span touches. */
function selectSeconds(from, to) {
  const slices = [...profile.slices.keys()];
  const middle = (slice) => sumOf(profile.slices[slice]) / 2;
  let chosen = slices.filter((slice) => middle(slice) >= from && middle(slice) < to);
  if (!chosen.length)
    chosen = slices.filter(
      (slice) => profile.slices[slice][1] > from && profile.slices[slice][0] < to,
    );
  const isPart = chosen.length && chosen.length < slices.length;
  later(() => update({ range: isPart ? [chosen[0], chosen.at(-1)] : null }));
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
      event?.range && selectSeconds(Math.min(...event.range.x), Math.max(...event.range.x)),
    doubleclick: () => selectSeconds(0, Infinity),
  };
  return [
    height > 200 && legend(layers),
    plot(chartBox("The run over time", height), traces, layout, events),
  ];
}

{
  let stackBy = "parts";

  function draw() {
    if (!selection.whole(0) && !state.range) return nothingMeasured();
    if (profile.slices.length < 2) {
      return nothingHere(
        "This profile has no time axis",
        "It holds only totals, as TAU's own profiles and very short runs do. tausample run records in slices of time.",
      );
    }
    const [from, to] = [
      profile.slices[selection.range[0]][0],
      profile.slices[selection.range[1]][1],
    ];
    const rounded = (seconds) => Number(seconds.toFixed(3));
    const when = rangeText(selection.meansIgnoreRange ? everything.range : selection.range);
    return [
      toolbar(
        seriesSwitch(stackBy, (value) => redraw((stackBy = value))),
        field(
          "From",
          numberBox("From", rounded(from), (value) => selectSeconds(value ?? 0, to)),
        ),
        field(
          "To",
          numberBox("To", rounded(to), (value) => selectSeconds(from, value ?? Infinity)),
        ),
        state.range && button("Whole run", () => update({ range: null })),
      ),
      profile.bySlice &&
        !selection.hasAllRanks &&
        notice("The chart shows all ranks: a page this large has no time slices for single ones."),
      card(
        "The run over time",
        runOverTime(stackBy, 320),
        hint(
          "Drag to select a range; every view then shows only that. A double click shows the whole run.",
        ),
      ),
      el(
        "div.cards",
        hasSamples() &&
          card(
            `Hot spots, ${when}`,
            hotSpots(isFrame, 10) || hint("No samples fall in this range."),
          ),
        card(
          `Timers, ${when}`,
          hotSpots((site) => site.kind === "timer", 10),
        ),
      ),
    ];
  }

  views.push({ id: "time", title: "Over time", draw });
}
