// One source file with each line's cost. Findings, hot spots and the rows of tables lead here.
/* global el, fileForm, firstPlace, keepInAddress, nothingHere, numberForm, optional */
/* global placeText, profile, redraw, sourcePane, update, views */
/* exported showSource, sourceLink */
"use strict";

const shownSource = { file: null, line: 0 };

function showSource({ file, line }) {
  Object.assign(shownSource, { file, line });
  update({ view: "source" });
}

/** A button that names a place and leads to it, also from within a row that leads elsewhere. */
function sourceLink(place) {
  const onclick = (event) => {
    event.stopPropagation();
    showSource(place);
  };
  const attributes = { type: "button", title: "Show this line in the Source view", onclick };
  return el("button.link.to-source", attributes, placeText(place));
}

{
  function draw() {
    if (!profile.files.length) {
      return nothingHere(
        "This profile names no source line",
        "Build with -g and run it again, or give tausample symbolize the debug files.",
      );
    }
    const place = shownSource.file === null ? firstPlace() : shownSource;
    const onChoose = (file) => redraw(Object.assign(shownSource, { file, line: 0 }));
    const pane = sourcePane(place, onChoose);
    return el("div.panes.whole", el("section.card", { "aria-label": "Source" }, pane));
  }

  keepInAddress("source", shownSource, {
    file: optional(fileForm),
    line: numberForm({ least: 0, isWhole: true }),
  });
  views.push({ id: "source", title: "Source", draw });
}
