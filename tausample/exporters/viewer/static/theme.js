// Light or dark: as the system is, until the reader chooses. Charts must be drawn again after either.
"use strict";

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function setDark(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
}

setDark(systemIsDark.matches);
systemIsDark.addEventListener("change", ({ matches }) => setDark(matches));
