// Turns mouse, touch and keys into what a view does: hover, tap, drag, pan, zoom and reset.
// The wheel and a finger's vertical swipe are left to the page.
function listen(view, actions) {
  const pointers = new Map();
  const TAP_SLOP = 8;
  let travelled = 0;

  function placeOf(event) {
    const box = view.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  function pinch() {
    const [[ax, ay], [bx, by]] = pointers.values();
    return { middle: [(ax + bx) / 2, (ay + by) / 2], span: Math.hypot(ax - bx, ay - by) || 1 };
  }

  view.addEventListener("pointerdown", (event) => {
    view.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, placeOf(event));
    travelled = pointers.size > 1 || event.button ? Infinity : 0;
  });
  view.addEventListener("pointermove", (event) => {
    const place = placeOf(event);
    const last = pointers.get(event.pointerId);
    if (!last) return actions.hover(place);
    const before = pointers.size > 1 && pinch();
    const step = [place[0] - last[0], place[1] - last[1]];
    pointers.set(event.pointerId, place);
    travelled += Math.hypot(...step);
    if (before) {
      const after = pinch();
      actions.pan(after.middle.map((at, axis) => at - before.middle[axis]));
      actions.zoom(after.span / before.span, after.middle);
    } else if (event.buttons > 1 || event.shiftKey) actions.pan(step);
    else if (travelled > TAP_SLOP) actions.drag(step, place);
  });
  view.addEventListener("pointerup", (event) => {
    if (pointers.delete(event.pointerId) && travelled <= TAP_SLOP) actions.tap(placeOf(event));
  });
  view.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  view.addEventListener("contextmenu", (event) => event.preventDefault());
  view.addEventListener("touchmove", (event) => event.touches.length > 1 && event.preventDefault(), { passive: false });
  view.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // a trackpad's pinch comes with ctrlKey too
    event.preventDefault();
    actions.zoom(Math.exp(-clamp(event.deltaY, -30, 30) / 120), placeOf(event));
  }, { passive: false });
  view.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const arrow = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    const factor = { "+": 1.25, "=": 1.25, "-": 0.8 }[event.key];
    if (arrow) actions.arrow(arrow, event.shiftKey);
    else if (factor) actions.zoom(factor);
    else if (event.key === "0") actions.reset();
    else if (event.key === "Enter") actions.tap();
    else return;
    event.preventDefault();
  });
}
