// Opens the page.
"use strict";

pageData().then((data) => {
  profile = data;
  tree = new CallTree(data.tree);
  addSectionViews(data.tabs);
  selection = everything = new Selection(null, null);
  state.metric = Math.max(profile.metrics.indexOf(profile.sampledOn), 0);
  if (everything.units("ranks").count === 1 && everything.units("threads").count > 1) {
    state.units = profile.threads.isIdle.some(Boolean) ? "busy" : "threads";
  }
  document.body.append(el("header"), el("main", { role: "tabpanel" }));
  watchPresses(drawIfDue);
  addEventListener("keydown", onShortcut);
  addEventListener("resize", () => currentView().onResize?.());
  addEventListener("popstate", followAddress);
  systemIsDark.addEventListener("change", redraw);
  followAddress();
});
