// The call tree, and the rows that group its nodes top-down, bottom-up and flat.
"use strict";

const isWait = (site) => site.kind === "blocked" || site.kind === "preempted";
const isFrame = (site) => site.kind === "sample" || site.kind === "unwind";

/** Makes the outermost rows once for each level, and gives them the name of their listing. */
const listed = (direction, makeRows) =>
  remembered((level) => {
    const rows = makeRows(level);
    for (const row of rows) row.listing = `${direction}-${level}`;
    return rows;
  });

/** Nodes are numbered depth first, so those beneath a node run from it up to its end. */
class CallTree {
  constructor(described) {
    Object.assign(this, described);
    this.nodes = Array.from(this.parents.keys());
    this.isTimer = Uint8Array.from(this.nodes, (node) => this.site(node).kind === "timer");
    this.ends = Int32Array.from(this.nodes, (node) => node + 1);
    for (let node = this.nodes.length - 1; node > 0; node--) {
      const parent = this.parents[node];
      this.ends[parent] = Math.max(this.ends[parent], this.ends[node]);
    }
    /** A row for each site at a level of detail: exact, line, function or subject. */
    this.flat = listed("flat", (level) => this.rows(this.nodes, level));
    this.topDown = listed("down", (level) =>
      this.rows([0], level, (row) => this.callees(row, level)),
    );
    this.bottomUp = listed("up", (level) =>
      this.subjects().map((subject) => {
        const places = new Map(subject.nodes.map((node) => [node, node]));
        return new Row(subject.site, subject.nodes, () => this.callers(places, level));
      }),
    );
  }

  /** The outermost rows that have this `listing`; none if it is no listing's name. */
  listing(name) {
    const [, direction, level] = /^(flat|down|up)-(exact|line|function|subject)$/.exec(name) ?? [];
    return { flat: this.flat, down: this.topDown, up: this.bottomUp }[direction]?.(level) ?? [];
  }

  site(node, level = "exact") {
    return this.sites[this.siteOf[level][node]];
  }

  *children(node) {
    for (let child = node + 1; child < this.ends[node]; child = this.ends[child]) yield child;
  }

  /** Timers, functions and causes of waiting. */
  subjects() {
    return this.flat("subject").filter((row) => row.site.kind !== "context");
  }

  rows(nodes, level, findChildren) {
    const groups = groupedBy(nodes, (node) => this.site(node, level));
    return Array.from(groups, ([site, members]) => new Row(site, members, findChildren));
  }

  callees(row, level) {
    const below = row.nodes.flatMap((node) => [...this.children(node)]);
    const rows = this.rows(below, level, (child) => this.callees(child, level));
    return rows.map((child) => Object.assign(child, { isOnePath: true }));
  }

  /** `places` says, for each node that is counted, how far up its path has been followed. */
  callers(places, level) {
    const above = new Map();
    for (let [node, place] of places) {
      do place = this.parents[place];
      while (place > 0 && this.site(place).kind === "context");
      if (place >= 0) above.set(node, place);
    }
    const groups = groupedBy(above.keys(), (node) => this.site(above.get(node), level));
    return Array.from(groups, ([site, nodes]) => {
      const next = new Map(nodes.map((node) => [node, above.get(node)]));
      const row = new Row(site, nodes, () => this.callers(next, level));
      return Object.assign(row, {
        places: [...next.values()],
        callee: this.site(nodes[0], "subject"),
      });
    });
  }

  /** The name of a node's colour. */
  category(node) {
    const site = this.site(node);
    return isWait(site) ? site.kind : this.codeCategory(node);
  }

  /** That of its code, whether it ran or waited there. Python has two colours of its own. */
  codeCategory(node) {
    const owner = profile.owners[this.owners[node]];
    if (this.site(node).group !== "python") return owner;
    return owner === "user" ? "Python" : "Python-library";
  }
}

/** Some nodes, in rising order, that are shown as one. What they cost depends on the selection. */
class Row {
  constructor(site, nodes, findChildren) {
    Object.assign(this, { site, nodes, findChildren, places: nodes });
  }

  get children() {
    this.found ??= (this.findChildren?.(this) ?? []).map((child) =>
      Object.assign(child, { parent: this }),
    );
    return this.found;
  }

  /** Those with none of the others above them, so that recursion counts once. */
  get outermost() {
    let end = 0;
    return (this.outer ??= this.nodes.filter((node) => node >= end && (end = tree.ends[node])));
  }

  /** That of its costliest node: memcpy is MPI's in one place and a library's in another. */
  get category() {
    const { inclusive } = everything.totals(0);
    const larger = (a, b) => (inclusive[b] > inclusive[a] ? b : a);
    return (this.colourName ??= tree.category(this.places.reduce(larger)));
  }

  /** The nodes whose own values add up to a measure: exclusive, inclusive or calls. */
  *contributors(measure) {
    const isTimer = tree.isTimer[this.nodes[0]];
    if (measure === "exclusive" || (measure === "calls" && isTimer)) return yield* this.nodes;
    for (const top of this.outermost) {
      for (let node = top; node < tree.ends[top]; node++) {
        const isNoSample = measure === "calls" && node > top && tree.site(node).group === "cause";
        if (isNoSample || tree.isTimer[node] !== isTimer) node = tree.ends[node] - 1;
        else yield node;
      }
    }
  }
}
