// The metadata: what all threads share, how the rest differs, or one thread's own.
"use strict";

{
  const MOST_THREADS_LISTED = 5000;
  const MOST_VALUES_SHOWN = 100;
  const memory = { thread: null, query: "", order: { by: "Name", isRising: true } };
  keepInAddress("metadata", memory, {
    thread: optional(
      named(
        () => everything.units("threads").firstThreads,
        (thread) => everything.units("threads").labels[thread],
      ),
    ),
    query: anyText,
    order: sortOrder(["Name", "Value"]),
  });

  /** Each value, with the threads that have it. */
  function valuesOf({ values, indices }, units, chosen) {
    const index = (unit) => indices[units.firstThreads[unit]];
    const groups = groupedBy(chosen, (unit) => (index(unit) < 0 ? null : index(unit)));
    return Array.from(groups, ([value, members]) => ({ text: values[value], members }));
  }

  function shownValues(found, units, threadCount) {
    if (found.length === 1 && found[0].members.length === threadCount)
      return el("span.wrapped", found[0].text);
    const who = ({ members }) =>
      members
        .slice(0, 3)
        .map((unit) => units.labels[unit])
        .join(", ") + (members.length > 3 ? ` and ${fixed(members.length - 3)} more` : "");
    const preview = cut(
      found
        .slice(0, 8)
        .map(({ text }) => text)
        .join(", "),
      80,
    );
    return el(
      "details",
      el(
        "summary",
        el("span.tag", found.length > 1 ? counted(found.length, "value") : "some threads"),
        preview,
      ),
      found
        .slice(0, MOST_VALUES_SHOWN)
        .map((each) => el("div.wrapped", each.text, el("span.place", who(each)))),
      found.length > MOST_VALUES_SHOWN && hint("Search, or choose ranks, to see the others."),
    );
  }

  function draw() {
    if (!profile.threads.metadata.length) {
      return nothingHere(
        "This profile has no metadata",
        "tausample run records the machine and the settings, and a program can add its own with TAU_METADATA.",
      );
    }
    const units = selection.units("threads");
    const all = [...units.labels.keys()];
    const unit = units.firstThreads.indexOf(memory.thread);
    const chosen = unit < 0 ? all : [unit];
    const entries = profile.threads.metadata.map((entry) => ({
      name: entry.name,
      values: valuesOf(entry, units, chosen),
    }));
    const columns = [
      {
        title: "Name",
        isText: true,
        value: ({ name }) => name,
        show: (name) => el("span.wrapped", name),
      },
      {
        title: "Value",
        isText: true,
        value: ({ values }) => values[0].text,
        show: (_, { values }) => shownValues(values, units, chosen.length),
      },
    ];
    const box = el("div.metadata");
    const refresh = () => {
      const narrowed = ({ name, values }) => ({
        name,
        values: matches(name, memory.query)
          ? values
          : values.filter(({ text }) => matches(text, memory.query)),
      });
      const found = entries.map(narrowed).filter(({ values }) => values.length);
      fill(
        box,
        found.length
          ? dataTable(columns, found, { order: memory.order })
          : hint("Nothing has that in it."),
      );
    };
    refresh();
    const threads = all
      .slice(0, MOST_THREADS_LISTED)
      .map((each) => [units.firstThreads[each], units.labels[each]]);
    return [
      toolbar(
        units.count > 1 &&
          dropDown("Thread", [[null, "All"], ...threads], memory.thread, (thread) =>
            redraw((memory.thread = thread)),
          ),
        keptSearchBox(memory, refresh),
        units.count > threads.length && el("span.status", "Choose ranks to list later threads."),
      ),
      card(`Metadata of ${unit < 0 ? counted(units.count, "thread") : units.name(unit)}`, box),
    ];
  }

  views.push({ id: "metadata", title: "Metadata", draw });
}
