// Forms: how a setting is written in the address. A form has write(value), which gives text, and
// read(text), which gives the value, or undefined if the text stands for none on this page.
/* global asNumber */
/* exported anyText, listOf, named, nameDigest, numberForm, oneOf, optional, sortOrder, yesOrNo */
"use strict";

const anyText = { write: (text) => text, read: (text) => text };

/** One of the things that `all()` returns, by its name. */
function named(all, nameOf) {
  return { write: nameOf, read: (text) => all().find((each) => nameOf(each) === text) };
}

const oneOf = (values) => named(() => values, String);

const yesOrNo = named(
  () => [true, false],
  (value) => (value ? "yes" : "no"),
);

/** What `form` takes, or null. */
function optional(form) {
  return {
    write: (value) => (value === null ? "" : form.write(value)),
    read: (text) => (text === "" ? null : form.read(text)),
  };
}

function numberForm({ least = -Infinity, most = Infinity, isWhole = false } = {}) {
  const isSuitable = isWhole ? Number.isSafeInteger : Number.isFinite;
  const read = (text) => {
    const value = asNumber(text);
    return isSuitable(value) && value >= least && value <= most ? value : undefined;
  };
  return { write: String, read };
}

/** An array of what `form` takes, which has `length` members if that is given. */
function listOf(form, { length, separator = "," } = {}) {
  const read = (text) => {
    const values = text ? text.split(separator).map(form.read) : [];
    const isSuitable = values.length === (length ?? values.length) && !values.includes(undefined);
    return isSuitable ? values : undefined;
  };
  return { write: (values) => values.map(form.write).join(separator), read };
}

/** The order of a table: by one of its columns' `titles`, or by none. */
function sortOrder(titles) {
  const orders = () => [
    { by: null },
    ...titles.flatMap((by) => [true, false].map((isRising) => ({ by, isRising }))),
  ];
  return named(orders, ({ by, isRising }) => (by ? `${by}:${isRising ? "up" : "down"}` : ""));
}

/**
 * Five characters that stand for a long name, from its FNV-1a hash. Unlike an index, they still
 * mean the same in the page of the program's next run.
 */
function nameDigest(name) {
  let hash = 0x811c9dc5;
  for (let at = 0; at < name.length; at++) hash = Math.imul(hash ^ name.charCodeAt(at), 0x01000193);
  return (hash >>> 0).toString(36).padStart(5, "0").slice(-5);
}
