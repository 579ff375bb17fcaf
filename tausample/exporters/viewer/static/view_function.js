// One function, timer or event across all ranks, with a histogram.
"use strict";

function showAcrossRanks(quantity, measure) {
  update({ view: "function", across: choose(quantity, measure) });
}

state.across = null;
keepInAddress("", state, { across: optional(chosenQuantityForm) });

{
  const MOST_BARS = 256;
  const MOST_ON_LINEAR_SCALE = 50; // with more, a bin that holds one outlier would be too low to see
  const BIN_COUNTS = [5, 10, 20, 50, 100];
  const memory = { isSorted: false, bins: 20, order: { by: "Value", isRising: false } };
  keepInAddress("function", memory, {
    isSorted: yesOrNo,
    bins: oneOf(BIN_COUNTS),
    order: sortOrder(["Rank", "Process", "Thread", "Value", "Of the mean", "Host"]),
  });

  function byUnit({ values, unit, text }, units, found, color) {
    const inOrder = [...values.keys()];
    const order = memory.isSorted ? largestFirst(inOrder, (each) => values[each] || 0) : inOrder;
    const shape =
      order.length > MOST_BARS
        ? {
            type: "scatter",
            mode: "lines",
            fill: "tozeroy",
            line: { shape: "hvh", width: 1, color },
          }
        : { type: "bar", marker: { color } };
    const trace = {
      ...shape,
      y: order.map((each) => values[each]),
      hoverinfo: "text",
      hovertext: order.map((each) =>
        hoverText(`${units.name(each)} on ${units.host(each)}`, text(values[each])),
      ),
    };
    const ticks = inOrder.filter((at) => at % Math.ceil(order.length / 10) === 0);
    const layout = {
      hovermode: "x",
      bargap: 0.25,
      xaxis: axis(units.noun, {
        tickvals: ticks,
        ticktext: ticks.map((at) => units.labels[order[at]]),
        showgrid: false,
      }),
      yaxis: axis(unit, { fixedrange: true, rangemode: "tozero" }),
      shapes: [
        {
          type: "line",
          xref: "paper",
          x0: 0,
          x1: 1,
          y0: found.mean,
          y1: found.mean,
          line: { color: colour("text"), width: 1, dash: "dash" },
        },
      ],
    };
    return plot(chartBox(`The value on each ${units.noun}`, 280), [trace], layout);
  }

  function histogram({ values, unit }, units, { min, max }, color) {
    // The last edge lies just past the maximum, which would otherwise have a bin to itself.
    const size = ((max - min) * (1 + 1e-9)) / memory.bins || Math.abs(max) / 100 || 1;
    const trace = {
      type: "histogram",
      x: Array.from(values).filter(Number.isFinite),
      xbins: { start: min, end: min + size * memory.bins, size },
      marker: { color, line: { color: colour("card"), width: 1 } },
      hovertemplate: "%{x}: %{y}<extra></extra>",
    };
    const logarithmic = { type: "log", range: [-0.3, Math.log10(units.count) + 0.05], dtick: 1 };
    const yaxis =
      units.count > MOST_ON_LINEAR_SCALE
        ? axis(`${plural(units.noun)}, on a logarithmic scale`, logarithmic)
        : axis(plural(units.noun), { dtick: units.count < 10 ? 1 : undefined });
    const layout = {
      xaxis: axis(unit, { showgrid: false }),
      yaxis: { ...yaxis, fixedrange: true },
    };
    return plot(chartBox("Histogram", 280), [trace], layout);
  }

  function draw() {
    const choices = quantityChoices();
    if (!selection.whole(0) && !profile.events.names.length) return nothingMeasured();
    const hottest = () => {
      const row = costliest(isFrame)[0] ?? costliest(Boolean)[0];
      return choose(row ? rowQuantity(row) : choices[0][0]);
    };
    const chosen = state.across ?? withSelection(everything, hottest);
    const units = selection.units(state.units);
    const shown = measured(chosen, units);
    const found = statistics(shown.values);
    const category = chosen.quantity.row?.category ?? "user";
    const color = colour(category);
    const columns = [
      { title: capitalised(units.noun), value: (unit) => unit, show: (unit) => units.labels[unit] },
      {
        title: "Value",
        value: (unit) => shown.values[unit],
        show: (value) => [meter(value / found.max, category), shown.text(value)],
      },
      {
        title: "Of the mean",
        value: (unit) => shown.values[unit],
        show: (value) => (Number.isNaN(value) ? "–" : `${percent(value, found.mean)}%`),
      },
      { title: "Host", isText: true, value: (unit) => units.host(unit) },
    ];
    const place = chosen.quantity.row && placeInSource(chosen.quantity.row);
    const change = (changes) => redraw(Object.assign(memory, changes));
    const onOpen = (unit) => update({ ranks: String(units.rank(unit)), view: "tree" });
    return [
      toolbar(
        quantityPicker("Event", chosen, choices, (across) => update({ across })),
        unitsSwitch(),
        place?.file >= 0 && sourceLink(place),
      ),
      wholeRunNotice(),
      caveats(chosen),
      !found.count
        ? nothingHere("No values", "This page has none for the chosen ranks and time.")
        : [
            el(
              "section.card",
              el("p.whole-name", chosen.quantity.whole),
              figures([
                ["Mean", shown.text(found.mean), `of ${counted(found.count, units.noun)}`],
                ["Min", shown.text(found.min), units.name(found.lowest)],
                ["Max", shown.text(found.max), units.name(found.highest)],
                [
                  "Std. dev.",
                  shown.text(found.deviation),
                  `${percent(found.deviation, Math.abs(found.mean))}% of the mean`,
                ],
                found.mean > 0 && ["Imbalance", imbalanceText(found), "1 - mean/max"],
              ]),
            ),
            el(
              "div.cards",
              card(
                `Each ${units.noun}`,
                toolbar(
                  segmented(
                    "Order",
                    [
                      [false, "In order"],
                      [true, "Largest first"],
                    ],
                    memory.isSorted,
                    (isSorted) => change({ isSorted }),
                  ),
                ),
                byUnit(shown, units, found, color),
              ),
              card(
                "Histogram",
                toolbar(
                  dropDown(
                    "Bins",
                    BIN_COUNTS.map((count) => [count, count]),
                    memory.bins,
                    (bins) => change({ bins }),
                  ),
                ),
                histogram(shown, units, found, color),
              ),
            ),
            card(
              "Values",
              dataTable(columns, [...shown.values.keys()], {
                order: memory.order,
                most: 20,
                onOpen,
              }),
              hint("A click shows that rank's call tree."),
            ),
          ],
    ];
  }

  views.push({ id: "function", title: "Across ranks", draw });
}
