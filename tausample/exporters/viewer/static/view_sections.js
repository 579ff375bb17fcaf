// The tabs that show the tables of `tausample report`, such as I/O and memory. Python has worked
// out and written every figure, so these tables cannot follow a choice of ranks or a range of time.
/* global card, dataTable, el, fixed, hint, keepInAddress, notice, placeOfLink, remembered */
/* global placeText, showSource, sortOrder, sourceLink, state, views */
/* exported addSectionViews */
"use strict";

/** Adds a view for each of the page's `tabs`. */
function addSectionViews(tabs) {
  /** Sorting goes by a column's title, so a heading that repeats gets an invisible ending. */
  function distinctTitles(headings) {
    return headings.map((heading, at) => {
      const earlier = headings.slice(0, at).filter((each) => each === heading);
      return heading + "\u200b".repeat(earlier.length);
    });
  }

  const titlesOf = (section) => distinctTitles([...section.headings, section.nameHeading]);

  /** A name that has its place already is itself the link. Another gets the place after it. */
  function linkedName(name, place) {
    if (!place) return el("span.wrapped", name);
    const forms = [placeText(place), `{${placeText(place).replace(/:(?=\d+$)/, "} {")}`];
    if (forms.some((form) => name.includes(form))) return el("span.wrapped.leads", name);
    return [el("span.wrapped", name), sourceLink(place)];
  }

  function table(section, order) {
    const titles = titlesOf(section);
    const placeOf = remembered((row) => placeOfLink(row.link));
    const nameColumn = {
      title: titles.pop(),
      isText: true,
      value: (row) => row.name,
      show: (name, row) => [
        linkedName(name, placeOf(row)),
        row.details.map((line) => el("div.wrapped.place", line)),
      ],
    };
    const columns = titles.map((title, at) => ({
      title,
      value: (row) => row.values[at],
      show: (_, row) => row.cells[at],
    }));
    return dataTable([nameColumn, ...columns], section.rows, {
      order: section.canSort ? order : undefined,
      most: 50,
      canOpen: placeOf,
      onOpen: (row) => showSource(placeOf(row)),
    });
  }

  function drawSection(tab, section, order) {
    const isBlank = !section.title && !section.notes.length;
    if (!section.rows.length)
      return !isBlank && el("p.remark.prose", [section.title, ...section.notes].join(" ").trim());
    return card(
      section.title || tab.title,
      el("div.sections", table(section, order)),
      section.rowsLeftOut > 0 &&
        hint(
          `${fixed(section.rowsLeftOut)} more rows are left out; ` +
            `tausample report --view ${tab.name} --limit 0 shows all.`,
        ),
      section.notes.map((note) => hint(note)),
    );
  }

  function scope() {
    const whole = "These tables cover all the ranks and the whole time that this page holds.";
    if (!state.range && !state.ranks) return hint(whole);
    return notice(
      `${whole} They do not follow the chosen ranks or range of time: ` +
        "for that, give --ranks, --from and --to to tausample view.",
    );
  }

  for (const tab of tabs) {
    // The rows keep the report's order until a heading is clicked.
    const memories = tab.sections.map((section, at) => {
      const memory = { order: { by: null } };
      keepInAddress(`${tab.name}.${at + 1}`, memory, { order: sortOrder(titlesOf(section)) });
      return memory;
    });
    const draw = () => [
      scope(),
      tab.sections.map((section, at) => drawSection(tab, section, memories[at].order)),
    ];
    views.push({ id: tab.name, title: tab.title, draw });
  }
}
