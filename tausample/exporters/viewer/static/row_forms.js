// The forms (see forms.js) of the tree's rows, and of the quantities that are shown across ranks.
/* global eventQuantity, metadataQuantity, nameDigest, partQuantity, profile, remembered */
/* global rowQuantity, tree */
/* exported chosenQuantityForm, rowForm, rowSetForm, siteDigest */
"use strict";

const siteDigest = remembered((site) => nameDigest(`${site.whole} ${site.place}`));

/** The name of the row's listing, and then a digest for each row on the way down to it. */
function pathTo(row) {
  const path = [];
  for (; row.parent; row = row.parent) path.push(siteDigest(row.site));
  return [row.listing, siteDigest(row.site), ...path.reverse()];
}

function rowAt([listing, ...digests]) {
  let row;
  for (const digest of digests) {
    const rows = row ? row.children : tree.listing(listing);
    row = rows.find(({ site }) => siteDigest(site) === digest);
    if (!row) break;
  }
  return row;
}

const rowForm = { write: (row) => pathTo(row).join("."), read: (text) => rowAt(text.split(".")) };

/** Paths overlap, so each begins with the number of steps that it shares with the one before. */
const rowSetForm = {
  write(rows) {
    let previous = [];
    const shortened = (text) => {
      const path = text.split(".");
      const shared = path.findIndex((step, at) => step !== previous[at]);
      previous = path;
      return [shared, ...path.slice(shared)].join(".");
    };
    return [...new Set([...rows].map(rowForm.write))].sort().map(shortened).join(",");
  },

  read(text) {
    let path = [];
    const rows = (text ? text.split(",") : []).map((each) => {
      const [shared, ...rest] = each.split(".");
      path = [...path.slice(0, Number(shared)), ...rest];
      return rowAt(path);
    });
    return rows.includes(undefined) ? undefined : new Set(rows);
  },
};

/** Every quantity that is no row of the tree. */
function* otherQuantities() {
  yield* profile.parts.map((_, part) => partQuantity(part));
  yield* profile.events.names.map((_, event) => eventQuantity(event));
  yield* profile.threads.metadata.map((entry) => metadataQuantity(entry));
  const { event, node } = profile.events.rows;
  for (let row = 0; row < event.length; row++)
    if (node[row] >= 0) yield eventQuantity(`${event[row]} ${node[row]}`);
}

function quantityNamed(text) {
  const row = rowForm.read(text);
  if (row) return rowQuantity(row);
  for (const quantity of otherQuantities())
    if (nameDigest(quantity.whole) === text) return quantity;
  return undefined;
}

/** A quantity and one of its measures. */
const chosenQuantityForm = {
  write: ({ quantity: { row, whole }, measure }) =>
    `${row ? rowForm.write(row) : nameDigest(whole)}:${measure}`,

  read(text) {
    const [name, measure] = text.split(":");
    const quantity = quantityNamed(name);
    const hasMeasure = quantity?.measures.some(([each]) => each === measure);
    return hasMeasure ? { quantity, measure } : undefined;
  },
};
