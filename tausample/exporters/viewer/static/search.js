// What a search finds in the call tree: names and places as the page prints them.
/* global matches, remembered, tree */
/* exported Search */
"use strict";

class Search {
  constructor(query) {
    this.query = query.trim();
    this.endsInLine = /:\d+$/.test(this.query);
    // A whole name, which shows on hover, has words such as SAMPLE that would match everywhere.
    // It is searched only for what looks like a piece of one: a kind, parameters or a path.
    this.isOfWholeName = /[[(</]/.test(this.query);
    this.findsSite = remembered((site) => this.#isIn(site));
  }

  #isIn({ name, place, whole }) {
    const printed = `${name} ${place} `;
    if (this.endsInLine && matches(printed, `${this.query} `)) return true;
    if (!this.endsInLine && matches(printed, this.query)) return true;
    return this.isOfWholeName && matches(whole, this.query);
  }

  /** Whether it finds something that is shown as `site` and stands for `nodes`, or a line of it. */
  finds(site, nodes) {
    if (!this.query) return false;
    if (this.findsSite(site)) return true;
    return this.endsInLine && nodes.some((node) => this.findsSite(tree.site(node)));
  }

  /** Whether the query is the site's whole short name, so that `main` prefers main to others. */
  names({ name }) {
    const bare = (text) => text.toLowerCase().replace(/\(\)$/, "");
    const isLastPart = (separator) => bare(name).endsWith(separator + bare(this.query));
    return bare(name) === bare(this.query) || ["::", "."].some(isLastPart);
  }
}
