// A stacked bar for each rank or thread, with their mean, min, max and deviation.
"use strict";

{
  const BARS_AT_ONCE = 32;
  const STATISTICS = [
    ["Mean", "mean"],
    ["Min", "min"],
    ["Max", "max"],
    ["Std. dev.", "deviation"],
  ];
  const BY_TOTAL = "[total]";
  const memory = { stackBy: "parts", order: null, page: 0 };
  const change = (changes) => redraw(Object.assign(memory, changes));
  keepInAddress("ranks", memory, {
    stackBy: oneOf(SERIES_KINDS),
    order: optional(anyText),
    page: numberForm({ least: 0, isWhole: true }),
  });

  /** Min and Max are the bars of the units with the least and the most of `sizes`. */
  function bars(layers, units, shown, format, sizes) {
    const { lowest, highest } = statistics(sizes);
    const labels = [
      "Mean",
      `Min (${units.name(lowest)})`,
      `Max (${units.name(highest)})`,
      "",
      ...shown.map((unit) => units.name(unit)),
    ];
    const places = [...labels.keys()];
    const traces = layers.map((layer) => {
      const values = [
        layer.mean,
        layer.values[lowest],
        layer.values[highest],
        null,
        ...shown.map((unit) => layer.values[unit]),
      ];
      return {
        type: "bar",
        orientation: "h",
        y: places,
        x: values.map((value) => value / format.scale),
        marker: { color: colour(layer.colour), line: { color: colour("card"), width: 0.5 } },
        hoverinfo: "text",
        hovertext: values.map((value, at) =>
          hoverText(layer.whole, `${labels[at]}: ${format.text(value)}`),
        ),
      };
    });
    const layout = {
      barmode: "stack",
      bargap: 0.25,
      hovermode: "closest",
      xaxis: axis(format.axis, { side: "top", fixedrange: true }),
      yaxis: axis("", {
        tickvals: places,
        ticktext: labels,
        range: [labels.length - 0.5, -0.5],
        showgrid: false,
        fixedrange: true,
        ticksuffix: " ",
      }),
    };
    const click = ({ points: [{ curveNumber }] }) =>
      layers[curveNumber].quantity && showAcrossRanks(layers[curveNumber].quantity);
    const height = 60 + labels.length * (labels.length > 16 ? 19 : 28);
    return plot(chartBox(`A bar for each ${units.noun}`, height), traces, layout, { click });
  }

  /** All of them side by side, when there are too many for bars. */
  function overview(layers, units, order, format) {
    const sums = new Float64Array(order.length);
    const traces = layers.map((layer) => ({
      type: "scatter",
      mode: "none",
      fill: "tonexty",
      fillcolor: colour(layer.colour),
      line: { shape: "hvh" },
      hoverinfo: "none",
      y: order.map((unit, at) => (sums[at] += layer.values[unit] / format.scale)),
    }));
    const first = memory.page * BARS_AT_ONCE;
    const ticks = [0, 1, 2, 3].map((quarter) => Math.round((quarter * order.length) / 4));
    const layout = {
      hovermode: "x",
      xaxis: axis("", {
        tickvals: ticks,
        ticktext: ticks.map((at) => units.labels[order[at]]),
        fixedrange: true,
      }),
      yaxis: axis(format.axis, { fixedrange: true, rangemode: "tozero" }),
      shapes: [
        {
          type: "rect",
          yref: "paper",
          y0: 0,
          y1: 1,
          x0: first - 0.5,
          x1: Math.min(first + BARS_AT_ONCE, order.length) - 0.5,
          line: { color: colour("text"), width: 1.5 },
        },
      ],
    };
    const click = ({ points: [{ x }] }) => change({ page: Math.floor(x / BARS_AT_ONCE) });
    return plot(chartBox(`Every ${units.noun}`, 170), traces, layout, { click });
  }

  function table(layers, format) {
    const name = (layer) =>
      el(
        "span.name",
        { title: layer.whole },
        swatch(layer.colour),
        el("span.function", layer.name),
      );
    const columns = STATISTICS.map(([title, key]) => ({
      title: `${title} ${format.heading}`,
      value: (layer) => format.cell(layer[key]),
    }));
    const onOpen = ({ quantity }) => quantity && showAcrossRanks(quantity);
    return dataTable(
      [{ title: "Name", isText: true, value: (layer) => layer, show: name }, ...columns],
      layers,
      { onOpen },
    );
  }

  function draw() {
    if (!selection.whole(0)) return nothingMeasured();
    const [series, units] = [seriesOf(memory.stackBy), selection.units(state.units)];
    const format = unitsOf(series.metric);
    const layers = withValues(series, seriesByUnit(series, units)).map((layer) => ({
      ...layer,
      ...statistics(layer.values),
    }));
    const orders = [
      [null, capitalised(units.noun)],
      [BY_TOTAL, "Total"],
      ...layers.map((layer) => [layer.whole, cut(layer.name, 40)]),
    ];
    const sortedOn = layers.filter((layer) => layer.whole === memory.order);
    const sizes = units.labels.map((_, unit) =>
      sumOf(sortedOn.length ? sortedOn : layers, (layer) => layer.values[unit]),
    );
    const isSorted = sortedOn.length > 0 || memory.order === BY_TOTAL;
    const order = largestFirst([...sizes.keys()], (unit) => (isSorted ? sizes[unit] : 0));
    const pages = Math.ceil(units.count / BARS_AT_ONCE);
    const page = (memory.page = Math.max(Math.min(memory.page, pages - 1), 0));
    const shown = order.slice(page * BARS_AT_ONCE, (page + 1) * BARS_AT_ONCE);
    return [
      toolbar(
        unitsSwitch(),
        seriesSwitch(memory.stackBy, (stackBy) => change({ stackBy })),
        dropDown("Order", orders, memory.order, (order) => change({ order, page: 0 })),
      ),
      wholeRunNotice(),
      card(
        `Each ${units.noun}`,
        legend(layers),
        pages > 1 && [
          overview(layers, units, order, format),
          toolbar(
            button("Previous", () => change({ page: page - 1 })),
            button("Next", () => change({ page: page + 1 })),
            el(
              "span.status",
              `${fixed(page * BARS_AT_ONCE + 1)} to ${fixed(page * BARS_AT_ONCE + shown.length)} of ${fixed(units.count)}. Click the overview to jump.`,
            ),
          ),
        ],
        bars(layers, units, shown, format, sizes),
        hint(`Min and Max go by ${sortedOn.length ? cut(sortedOn[0].name, 60) : "the total"}.`),
        units.noun === "thread" && hint("A thread is named as in TAU: rank.process.thread."),
      ),
      card(`Each layer on its own, over ${counted(units.count, units.noun)}`, table(layers, format)),
    ];
  }

  views.push({ id: "ranks", title: "Ranks", draw });
}
