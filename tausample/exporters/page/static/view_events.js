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

  function draw() {
    if (!profile.events.names.length) {
      return nothingHere(
        "No events were recorded",
        "MPI's message sizes are events. So are what run --io and --memory record, and a program's own TAU_EVENT and TAU_CONTEXT_EVENT.",
      );
    }
    const byContext = memory.kind === "context";
    const merged = mergedEvents((event, node) =>
      !byContext ? event : node < 0 ? null : `${event} ${node}`,
    );
    const items = Array.from(merged, ([key, values]) => ({
      ...values,
      quantity: eventQuantity(key),
    }));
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
          ? dataTable(columns, found, {
              order: memory.order,
              onOpen: ({ quantity }) => showAcrossRanks(quantity),
            })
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
        searchBox(memory.query, (query) => refresh((memory.query = query))),
      ),
      state.range &&
        !profile.events.rows.slice &&
        notice("This shows the whole run: a page this large has no time slices for events."),
      card(
        `Events, over ${counted(selection.units("threads").count, "thread")}`,
        box,
        hint("A click shows an event across ranks."),
      ),
    ];
  }

  views.push({ id: "events", title: "Events", draw });
}
