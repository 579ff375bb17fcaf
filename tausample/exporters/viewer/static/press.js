// Whether the reader is in the middle of a click. A box reports its new value as the mouse goes down
// on something else. Were the page drawn anew then, the click would end on nothing.
/* exported isPressed, watchPresses */
"use strict";

let pressedElement = null;

const isPressed = () => pressedElement !== null;

/** Calls `onRelease` after each press, once its click has been handled. */
function watchPresses(onRelease) {
  function release() {
    if (!isPressed()) return;
    pressedElement = null;
    window.setTimeout(onRelease);
  }

  // A press on a list opens it, and then lasts until the reader has chosen or left.
  const isOnList = () => Boolean(pressedElement?.closest("select"));
  const handlers = {
    pointerdown: ({ button, target }) => (pressedElement = button === 0 ? target : null),
    pointerup: () => isOnList() || release(),
    pointercancel: release,
    keydown: () => isOnList() || release(),
    keyup: ({ key }) => key === "Escape" && release(),
    popstate: release,
    change: ({ target }) => target.matches("select") && release(),
    focusout: ({ target }) => isOnList() && target.contains(pressedElement) && release(),
  };
  for (const [name, handler] of Object.entries(handlers))
    window.addEventListener(name, handler, { capture: true });
}
