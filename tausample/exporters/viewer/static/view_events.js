// Atomic events, and context events by the timers that they happened under.
"use strict";

{
  const memory = { kind: "atomic", query: "", order: { by: "Name", isRising: true } };
  const NUMBERS = [
    ["Count", "count"],
    ["Min", "min"],
    ["Max", "max"],
    ["Mean", "mean"],
    ["Std. dev.", "deviation"],
    ["Total", "sum"],
  ];
  keepInAddress("events", memory, {
    kind: oneOf(["atomic", "context"]),
    query: anyText,
    order: sortOrder(["Name", ...NUMBERS.map(([title]) => title)]),
  });

  /** Shows the figure that was clicked, or else the one that the table is sorted by. */
  function open({ quantity }, column) {
    const measureOf = (heading) => NUMBERS.find(([title]) => title === heading)?.[1];
    showAcrossRanks(quantity, measureOf(column?.title) ?? measureOf(memory.order.by) ?? "sum");
  }

  function draw() {
    if (!profile.events.names.length) {
      return nothingHere(
        "No events were recorded",
        "MPI's message sizes are events. So are a program's own TAU_EVENT and TAU_CONTEXT_EVENT, and what tausample run --help lists under Other measurements.",
      );
    }
    const byContext = memory.kind === "context";
    const merged = mergedEvents((event, node) => {
      if (byContext) return node < 0 ? null : `${event} ${node}`;
      return profile.events.isByPeer[event] ? null : event;
    });
    const items = Array.from(merged, ([key, values]) => {
      const quantity = eventQuantity(key);
      return { ...values, sum: quantity.addsUp ? values.sum : NaN, quantity };
    });
    const columns = [
      {
        title: "Name",
        isText: true,
        value: ({ quantity }) => quantity.name,
        show: (name) => el("span.wrapped", name),
      },
      ...NUMBERS.map(([title, key]) => ({
        title,
        value: (item) => item[key],
        show: (value) => anyNumber(value),
      })),
    ];
    const box = el("div");
    const refresh = () => {
      const found = items.filter(({ quantity }) => matches(quantity.name, memory.query));
      const none = items.length
        ? "No name has that in it."
        : `There are no ${memory.kind} events in this selection.`;
      fill(
        box,
        found.length
          ? dataTable(columns, found, { order: memory.order, onOpen: open })
          : hint(none),
      );
    };
    refresh();
    return [
      toolbar(
        segmented(
          "Kind",
          [
            ["atomic", "Atomic"],
            ["context", "By context"],
          ],
          memory.kind,
          (kind) => redraw((memory.kind = kind)),
        ),
        keptSearchBox(memory, refresh),
      ),
      state.range &&
        !profile.events.rows.slice &&
        notice("This shows the whole run: a page this large has no time slices for events."),
      card(
        `Events, over ${counted(selection.units("threads").count, "thread")}`,
        box,
        hint(
          "A click on a figure shows it across ranks. Levels and rates have no total.",
          profile.matrix.rows.source.length > 0 && " Messages has the events by pair of ranks.",
        ),
      ),
    ];
  }

  views.push({ id: "events", title: "Events", draw });
}
