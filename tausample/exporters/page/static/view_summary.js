// The opening view: where wall time went, hot spots, imbalance, and how far to trust it.
"use strict";

{
  const LEAST_IMBALANCE = 0.001; // of the whole
  const CANDIDATES = 40; // of each kind, for the worst imbalance

  function wallTime() {
    const series = partsOfWallTime();
    const means = seriesMeans(series);
    const whole = sumOf(means);
    const isMeasured = (part) =>
      profile.hasWaits || means[part] > 0 || ["compute", "MPI"].includes(profile.parts[part]);
    const layers = series.layers.map((layer, part) => ({
      ...layer,
      mean: means[part],
      isMeasured: isMeasured(part),
    }));
    const bar = layers
      .filter(({ mean }) => mean)
      .map(({ name, mean, colour }) =>
        el("span", {
          title: `${name}: ${percent(mean, whole)}%`,
          style: { flexGrow: mean / whole, background: `var(--${colour})` },
        }),
      );
    const calls = tree.nodes.filter((node) => tree.isTimer[node] && tree.category(node) === "MPI");
    const inMpi = selection.mean(new Row(null, calls), "inclusive", 0);
    return card(
      "Where wall time went",
      el("div.split", bar),
      figures(
        layers.map(({ name, mean, colour, isMeasured }) =>
          isMeasured
            ? [name, `${percent(mean, whole)}%`, unitsOf(0).text(mean), colour]
            : [name, "–", "not recorded", colour],
        ),
      ),
      inMpi > 0 &&
        tree.splitsBySamples &&
        hint(
          `MPI is time spent running in the library. With their kernel time and waits, its calls take ${percent(inMpi, selection.whole(0))}%.`,
        ),
      profile.slices.length > 1 && runOverTime("parts", 150),
    );
  }

  function imbalance() {
    const units = selection.units(selection.units("ranks").count > 1 ? "ranks" : "busy");
    if (units.count < 2) return hint("With one thread there is nothing to balance.");
    const rows = [isFrame, (site) => site.kind === "timer"].flatMap((test) =>
      costliest(test).slice(0, CANDIDATES),
    );
    const spreads = rows
      .map((row) => ({ row, coverage: selection.coverage(row, "exclusive") }))
      .filter(({ coverage }) => coverage >= LEAST_COVERAGE)
      .map((each) => ({ ...each, ...statistics(selection.byUnit(each.row, "exclusive", units)) }));
    const worst = largestFirst(
      spreads.filter(({ max, mean }) => max - mean > LEAST_IMBALANCE * selection.whole()),
      ({ max, mean }) => max - mean,
    ).slice(0, 9);
    const { cell, heading } = unitsOf(state.metric);
    const show = (value, { coverage }) => (coverage < 1 ? "≈" : "") + cell(value);
    const columns = [
      { title: "Name", isText: true, value: ({ row }) => row, show: (row) => nameOf(row) },
      { title: `Mean ${heading}`, value: ({ mean }) => mean, show },
      { title: "Max", value: ({ max, mean }) => `+${fixed(100 * (max / mean - 1))}%` },
      { title: capitalised(units.noun), value: ({ highest }) => units.labels[highest] },
    ];
    return [
      wholeRunNotice(),
      worst.length > 0 &&
        dataTable(columns, worst, { onOpen: ({ row }) => showAcrossRanks(rowQuantity(row)) }),
      hint(
        worst.length
          ? `By how far the slowest ${units.noun}'s exclusive cost is above the mean.`
          : "Nothing differs by as much as 0.1% of the whole.",
      ),
    ];
  }

  function trust() {
    const item = (kind, mark, text) =>
      el(`li.${kind}`, el("span.mark", { "aria-label": kind }, mark), el("span", text));
    return card(
      "How far to trust this",
      el(
        "ul.findings",
        profile.findings.map(({ is_good: isGood, text }) =>
          isGood ? item("good", "✓", text) : item("warning", "!", text),
        ),
        [...profile.notes, ...profile.merges].map((text) => item("note", "i", text)),
      ),
    );
  }

  function draw() {
    if (!selection.whole(0)) return [nothingMeasured(), trust()];
    const sampled = hotSpots(isFrame, 10);
    return [
      el("div.cards.opening", wallTime(), trust()),
      el(
        sampled ? "div.cards.thirds" : "div.cards",
        sampled && card("Hot spots", sampled),
        card(
          "Timers",
          hotSpots((site) => site.kind === "timer", 10) || hint("No timer counted this metric."),
        ),
        card("Worst imbalance", imbalance()),
      ),
    ];
  }

  views.push({ id: "summary", title: "Summary", draw });
}
