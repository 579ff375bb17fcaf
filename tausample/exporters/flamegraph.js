// Zooming and search for flamegraph.py's SVG. Both are kept in the address, so Back undoes them.
"use strict";

const svg = document.documentElement;
const margin = Number(svg.dataset.margin);
const room = svg.viewBox.baseVal.width - 2 * margin;
const slack = 1e-8;
const element = (id) => document.getElementById(id);
const frames = [...element("frames").children].map((group) => ({
  group,
  name: group.dataset.name,
  depth: Number(group.dataset.depth),
  start: Number(group.dataset.start),
  end: Number(group.dataset.start) + Number(group.dataset.share),
}));

const state = () => new URLSearchParams(location.hash.slice(1));

function change(key, value) {
  const next = state();
  value ? next.set(key, value) : next.delete(key);
  location.hash = next.toString();
}

function label(name, width) {
  const letters = Math.floor((width - 6) / Number(svg.dataset.letter));
  if (name.length <= letters) return name;
  return letters > 3 ? name.slice(0, letters - 2) + ".." : "";
}

function zoom(top) {
  const scale = room / (top.end - top.start || 1);
  for (const frame of frames) {
    const start = Math.max(frame.start, top.start);
    const share = Math.min(frame.end, top.end) - start;
    frame.group.classList.toggle("hidden", share < slack);
    frame.group.classList.toggle("caller", frame.depth < top.depth);
    if (share < slack) continue;
    const [, box, text] = frame.group.children;
    const x = margin + (start - top.start) * scale;
    box.setAttribute("x", x);
    box.setAttribute("width", share * scale);
    text.setAttribute("x", x + 3);
    text.textContent = label(frame.name, share * scale);
  }
}

function search(text) {
  const isFound = (frame) => text !== "" && frame.name.toLowerCase().includes(text.toLowerCase());
  for (const frame of frames) frame.group.classList.toggle("found", isFound(frame));
  let [share, reached] = [0, 0];
  for (const frame of frames.filter(isFound).sort((a, b) => a.start - b.start)) {
    share += Math.max(frame.end - Math.max(frame.start, reached), 0);
    reached = Math.max(reached, frame.end);
  }
  element("matched").textContent = text && `${text}: ${(100 * share).toFixed(2)}%`;
}

function draw() {
  zoom(frames[Number(state().get("zoom"))] ?? frames[0]);
  search(state().get("search") ?? "");
}

function ask() {
  const text = prompt("Find names that contain:", state().get("search") ?? "");
  if (text !== null) change("search", text);
}

const reset = () => (location.hash = "");

frames.forEach(({ group }, index) => {
  group.onclick = () => change("zoom", index);
  group.onmouseenter = () => (element("details").textContent = group.firstChild.textContent);
});
element("search").onclick = ask;
element("reset").onclick = reset;
element("buttons").classList.remove("hidden");
addEventListener("keydown", (event) => {
  const action = { "/": ask, Escape: reset }[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});
addEventListener("hashchange", draw);
draw();
