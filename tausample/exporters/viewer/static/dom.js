// Builds elements. Strings always become text nodes, so nothing from a profile is ever markup.
"use strict";

/** el("td.number", {title, onclick}, ...children). Attributes and children may be null or false. */
function el(description, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function card(title, ...children) {
  return el("section.card", { "aria-label": title }, el("h2", title), children);
}

/** `data-key` lets a redraw give the focus back to the same control. */
function button(label, onclick, attributes = {}) {
  return el("button", { type: "button", "data-key": label, onclick, ...attributes }, label);
}

function field(label, control) {
  control.dataset.key = label;
  control.setAttribute("aria-label", label);
  return el("label.field", el("span", label), control);
}

/** `choices` are pairs of value and text, with a third member to group them. */
function dropDown(label, choices, current, onChange) {
  const select = el("select", { onchange: () => onChange(choices[select.selectedIndex][0]) });
  let parent = select;
  for (const [value, text, group] of choices) {
    if (group && group !== parent.label)
      parent = select.appendChild(el("optgroup", { label: group }));
    parent.append(new Option(text, undefined, false, value === current));
  }
  return field(label, select);
}

function segmented(label, choices, current, onChange) {
  const buttons = choices.map(([value, text]) =>
    button(text, () => onChange(value), {
      "aria-pressed": String(value === current),
      "data-key": `${label} ${text}`,
    }),
  );
  return el("div.segmented", { role: "group", "aria-label": label }, buttons);
}

function searchBox(text, onInput) {
  const oninput = (event) => onInput(event.target.value);
  const attributes = { placeholder: "Search  /", "aria-label": "Search", "data-key": "Search" };
  return el("input", { type: "search", value: text, spellcheck: "false", oninput, ...attributes });
}

