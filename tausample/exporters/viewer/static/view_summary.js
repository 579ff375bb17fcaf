// The opening view: the summary; then, for the selection, where wall time went, hot spots,
// imbalance, and how far to trust it.
"use strict";

{
  const LEAST_IMBALANCE = 0.001; // of the whole
  const CANDIDATES = 40; // of each kind, for the worst imbalance

  /** Whether the summary has I/O time that no sample shows, as under the perf backend. */
  function hasEstimatedIo() {
    const means = withSelection(everything, () => seriesMeans(partsOfWallTime()));
    const sampled = means[profile.parts.indexOf("I/O")] / sumOf(means);
    return profile.overview.parts.some(({ name, share }) => name === "I/O" && share > sampled + 0.001);
  }

  function wallTime() {
    const series = partsOfWallTime();
    const means = seriesMeans(series);
    const whole = sumOf(means);
    const isMeasured = (part) =>
      profile.hasWaits || means[part] > 0 || ["compute", "MPI"].includes(profile.parts[part]);
    const isShown = ({ mean, name }) => mean > 0 || !["OpenMP overhead", "I/O"].includes(name);
    const layers = series.layers.map((layer, part) => ({
      ...layer,
      mean: means[part],
      isMeasured: isMeasured(part),
    }));
    const calls = tree.nodes.filter((node) => tree.isTimer[node] && tree.category(node) === "MPI");
    const inMpi = selection.mean(new Row(null, calls), "inclusive", 0);
    // With no selection, the first card has the bar and the figures.
    const isWholeRun = selection === everything;
    return card(
      `${isWholeRun ? "The run over time" : "Wall time"}, ${whoIsShown()}`,
      isWholeRun
        ? legend(layers.filter(({ mean }) => mean))
        : [
            splitBar(layers.map((layer) => ({ ...layer, share: layer.mean / whole }))),
            figures(
              layers
                .filter(isShown)
                .map(({ name, mean, colour, isMeasured }) =>
                  isMeasured
                    ? [name, `${percent(mean, whole)}%`, unitsOf(0).text(mean), colour]
                    : [name, "–", "not recorded", colour],
                ),
            ),
          ],
      profile.slices.length > 1 && runOverTime("parts", 150),
      inMpi > 0 &&
        tree.splitsBySamples &&
        hint(
          `MPI is time spent running in the library. With their kernel time and waits, its calls take ${percent(inMpi, selection.whole(0))}%.`,
        ),
      hasEstimatedIo() &&
        hint("The first card estimates how much of kernel time is I/O. Here all of that is kernel."),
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
      { title: "Imbal.", value: imbalanceText },
      { title: capitalised(units.noun), value: ({ highest }) => units.labels[highest] },
    ];
    return [
      wholeRunNotice(),
      worst.length > 0 &&
        dataTable(columns, worst, { onOpen: ({ row }) => showAcrossRanks(rowQuantity(row)) }),
      hint(
        worst.length
          ? `By how far the slowest ${units.noun}'s exclusive cost is above the mean. Imbal. is 1 - mean/max.`
          : "Nothing differs by as much as 0.1% of the whole.",
      ),
    ];
  }

  function draw() {
    if (!everything.whole(0)) return [nothingMeasured(), trustCard()];
    if (!selection.whole(0)) return [overviewCard(), nothingMeasured(), trustCard()];
    const hasSplit = selection !== everything || profile.slices.length > 1;
    const sampled = hotSpots(isFrame, 10);
    return [
      overviewCard(),
      el(hasSplit ? "div.cards.opening" : "div.cards", hasSplit && wallTime(), trustCard()),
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
