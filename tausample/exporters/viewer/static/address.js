// The page's address, which holds every choice that the reader has made, as in
// #tree?ranks=0-3&tree.direction=up. So reload, Back, Forward and a shared link all work.
/* global cut */
/* exported amendAddress, isNewAddress, keepInAddress, readAddress, writeAddress */
"use strict";

// Browsers refuse more than about ten changes of the address in a second.
const AMENDMENT_DELAY = 150; // milliseconds
const LONGEST_QUOTE = 60;
const OURS = "written by the page"; // the state of an entry in the history

/** By their names in the address: {holder, key, form, usualText}. */
const keptSettings = new Map();
let pendingAmendment = null;

/**
 * Keeps some properties of `holder` in the address. `forms` has a form for each (see forms.js).
 * What a property holds when the address is first read is its default, which is not written.
 */
function keepInAddress(prefix, holder, forms) {
  for (const [key, form] of Object.entries(forms))
    keptSettings.set(prefix ? `${prefix}.${key}` : key, { holder, key, form });
}

const settingText = ({ holder, key, form }) => form.write(holder[key]);

function addressText() {
  const changed = [...keptSettings]
    .filter(([name, setting]) => name !== "view" && settingText(setting) !== setting.usualText)
    .map(([name, setting]) => [name, settingText(setting)]);
  const escaped = new window.URLSearchParams(changed).toString();
  // Commas, colons and slashes need no escape here, and are easier to read without.
  const query = escaped.replace(/%2C|%3A|%2F/g, decodeURIComponent);
  return `#${settingText(keptSettings.get("view"))}${query && `?${query}`}`;
}

/** Sets every setting from the address. Returns a message if parts of it mean nothing here. */
function readAddress() {
  forgetAmendment();
  const [, view, query] = /^#?([^?]*)\??(.*)$/s.exec(window.location.hash);
  const given = new window.URLSearchParams(query);
  if (view) given.set("view", view);
  const refused = [...new Set(given.keys())].filter((name) => !keptSettings.has(name));
  for (const [name, setting] of keptSettings) {
    const { holder, key, form } = setting;
    setting.usualText ??= settingText(setting);
    const value = form.read(given.get(name) ?? setting.usualText);
    if (value === undefined) refused.push(name);
    holder[key] = value === undefined ? form.read(setting.usualText) : value;
  }
  if (!refused.length) return null;
  const quotes = refused.map((name) => cut(`${name}=${given.get(name)}`, LONGEST_QUOTE));
  const list = cut(quotes.join(", "), 4 * LONGEST_QUOTE);
  return `Part of the address does not fit this page, and is ignored: ${list}`;
}

/** Whether the reader has typed or pasted it, and has not come back to it. */
const isNewAddress = () => window.history.state !== OURS;

function setAddress(text, { isStep }) {
  // In a frame, as in Jupyter, the history is someone else's.
  if (window.top !== window) return;
  const isSame = text === window.location.hash;
  if (isStep && !isSame) window.history.pushState(OURS, "", text);
  else if (!isSame || isNewAddress()) window.history.replaceState(OURS, "", text);
}

function forgetAmendment() {
  window.clearTimeout(pendingAmendment?.timeout);
  pendingAmendment = null;
}

function finishAmendment() {
  const text = pendingAmendment?.text;
  forgetAmendment();
  if (text) setAddress(text, { isStep: false });
}

/** Writes the settings into the address. With `isStep`, Back undoes what has changed. */
function writeAddress({ isStep }) {
  finishAmendment();
  setAddress(addressText(), { isStep });
}

/** Writes a small change, such as a typed letter or a move to the next row, which is no step. */
function amendAddress() {
  pendingAmendment ??= { timeout: window.setTimeout(finishAmendment, AMENDMENT_DELAY) };
  pendingAmendment.text = addressText();
}
