// One function, timer or event across all ranks, with a histogram.
"use strict";

function showAcrossRanks(quantity, measure) {
  update({ view: "function", across: choose(quantity, measure) });
}

{
  const MOST_BARS = 256;
  const memory = { isSorted: false, bins: 20, order: { by: "Value", isRising: false } };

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
    const layout = {
      xaxis: axis(unit, { showgrid: false }),
      yaxis: axis(plural(units.noun), {
        fixedrange: true,
        dtick: units.count < 10 ? 1 : undefined,
      }),
    };
    return plot(chartBox("Histogram", 280), [trace], layout);
  }

  function draw() {
    const choices = quantityChoices();
    if (!selection.whole(0) && !profile.events.names.length) return nothingMeasured();
    const hottest = costliest(isFrame)[0] ?? costliest(Boolean)[0];
    const chosen = (state.across ??= choose(hottest ? rowQuantity(hottest) : choices[0][0]));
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
    const change = (changes) => redraw(Object.assign(memory, changes));
    const onOpen = (unit) => update({ ranks: String(units.rank(unit)), view: "tree" });
    return [
      toolbar(
        quantityPicker("Event", chosen, choices, (across) => update({ across })),
        unitsSwitch(),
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
                found.mean > 0 && [
                  "Imbalance",
                  `${fixed(found.max / found.mean, 2)}×`,
                  "max over mean",
                ],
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
                    [5, 10, 20, 50, 100].map((count) => [count, count]),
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
