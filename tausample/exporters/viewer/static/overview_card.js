// The page's first card: the summary of `tausample report`. Python has worked out and worded all of
// it, so it cannot follow a choice of ranks or a range of time. Its doubts are in trust_card.js.
/* global el, everything, fixed, notice, partColour, placeOfLink, placeText, profile */
/* global selection, showSource, splitBar, swatch, withSelection */
/* exported overviewCard */
"use strict";

function overviewCard() {
  const { findings, noFindings, parts, python, efficiency, sampledOn, functions } = profile.overview;
  const { duration } = profile;
  const heading = (title, remark) => el("h3", title, remark && el("span.remark", remark));
  const colourOf = (name) => partColour(profile.parts.indexOf(name));

  function linked(text, link) {
    const place = withSelection(everything, () => placeOfLink(link));
    if (!place) return el("span", text);
    const attributes = { title: `Show ${placeText(place)}`, onclick: () => showSource(place) };
    return el("button.link.leads", { type: "button", ...attributes }, text);
  }

  function findingItem({ gain, subject, explanation, advice, link }) {
    return el(
      "li",
      el("p.headline", el("strong", gain), linked(subject, link)),
      el("p", explanation),
      el("p", el("strong", "Advice: "), advice),
    );
  }

  const findingsPart = findings.length
    ? [
        heading("Findings", "with the time that a cure could save"),
        el("ol.findings", findings.map(findingItem)),
      ]
    : [heading("Findings"), el("p", `${noFindings[0].toUpperCase()}${noFindings.slice(1)}.`)];

  const functionRow = ({ share, time, name, link }) =>
    el("tr", el("td", share), el("td", time), el("td.words", linked(name, link)));
  const functionsPart = functions.length > 0 && [
    heading(
      "Hottest functions",
      `with the libraries that they call${sampledOn ? `, by samples of ${sampledOn}` : ""}`,
    ),
    el("table", { "aria-label": "Hottest functions" }, el("tbody", functions.map(functionRow))),
  ];

  const partRow = ({ name, shown, remark }) =>
    el("tr", el("td", shown), el("td.part", swatch(colourOf(name)), name), el("td.words.remark", remark));
  const timePart = parts.length > 0 && [
    heading("Where the time went", duration > 0 && `the run took ${fixed(duration, 1)} s`),
    splitBar(parts.map(({ name, share }) => ({ name, share, colour: colourOf(name) }))),
    el("table", { "aria-label": "Where the time went" }, el("tbody", parts.map(partRow))),
  ];

  const detail = ({ text, link }) => el("div", linked(text, link));
  const pythonRow = ({ name, share, time, details }) =>
    el("tr", el("td", share), el("td", time), el("td.part", name), el("td.words", details.map(detail)));
  const pythonPart = python && [
    heading(...python.title),
    el("table", { "aria-label": "Python and native code" }, el("tbody", python.parts.map(pythonRow))),
  ];

  const productRow = ([name, product]) => el("tr", el("td", name), el("td.words", product));
  const efficiencyPart = efficiency && [
    heading("Parallel efficiency", efficiency.span),
    el("table", el("tbody", efficiency.products.map(productRow))),
  ];

  return el(
    "section.card.overview",
    { "aria-label": "Summary of the run" },
    selection !== everything &&
      notice(
        "This card covers all the ranks and the whole time that this page holds. It does not " +
          "follow your choice, as the cards beneath it do: for that, give --ranks, --from and " +
          "--to to tausample view.",
      ),
    el("div", findingsPart, functionsPart),
    el("div", timePart, pythonPart, efficiencyPart),
  );
}
