// The marks, and what is read from them. A spot has a `point` in 3-D, if it has one, and a `pixel`, if it has one.
const byId = (id) => document.getElementById(id);
const scene = JSON.parse(byId("scene").textContent);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const unpack = (text, Type) => new Type(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
const measuring = { marks: [], cursor: null, metres: null, redraws: [] };

// Three digits are all that any of these maps is good for.
function written(value) {
  const scaled = value * (measuring.metres ?? 1);
  const unit = measuring.metres ? "m" : scene.unit;
  return `${scaled >= 1000 ? Math.round(scaled) : scaled.toFixed(scaled >= 100 ? 0 : scaled >= 10 ? 1 : 2)} ${unit}`.trim();
}

function reading({ value }) {
  if (value === Infinity) return "infinitely far";
  return value > 0 || !scene.hasShape ? written(value) : "unknown";
}

function markedLength() {
  const [from, to] = measuring.marks;
  return to && Math.hypot(...from.point.map((at, axis) => at - to.point[axis]));
}

function describeMarks() {
  const { marks } = measuring;
  if (!scene.hasShape) return "";
  if (!marks.length) return "Click or tap two points to measure.";
  const ends = marks.map((mark, at) => mark.pixel && `${"AB"[at]} is ${reading(mark)} away${mark.atEdge ? ", at an edge" : ""}`);
  const where = ends.filter(Boolean).join("; ");
  const lead = marks.length === 1 ? "Now a second point." : `Distance: ${written(markedLength())}.`;
  return where ? `${lead} ${where}.` : lead;
}

function refresh() {
  const { cursor, marks } = measuring;
  const hint = scene.values ? "Point at or tap an image to read it." : "";
  byId("value").value = cursor?.pixel ? `(${cursor.pixel.map((at) => at * scene.step).join(", ")}): ${reading(cursor)}` : hint;
  byId("distance").value = describeMarks();
  byId("clear").disabled = !marks.length;
  byId("known").hidden = scene.kind !== "relative" || marks.length < 2;
  for (const redraw of measuring.redraws) redraw();
}

function pointAt(spot) {
  measuring.cursor = spot;
  refresh();
}

function mark(spot) {
  if (spot?.point) {
    measuring.marks = measuring.marks.length === 1 ? [measuring.marks[0], spot] : [spot];
    byId("length").value = "";
  }
  pointAt(spot);
}

function clearMarks() {
  measuring.marks = [];
  refresh();
}

// `place` gives a spot's place in the view, or nothing if it is not there.
function drawMarks(view, place, more = "") {
  const ends = measuring.marks.map(place);
  const cursor = measuring.cursor && place(measuring.cursor);
  const rings = ends.map((end, at) => (end ? `<circle cx="${end[0]}" cy="${end[1]}" r="6"/><text x="${end[0] + 9}" y="${end[1] - 9}">${"AB"[at]}</text>` : ""));
  const line = ends[0] && ends[1] ? `<path d="M${ends.join("L")}"/>` : "";
  const cross = cursor ? `<path class="cursor" d="M${cursor}m-14 0h10m8 0h10m-14-14v10m0 8v10"/>` : "";
  view.querySelector("svg").innerHTML = more + line + rings.join("") + cross;
}

byId("clear").hidden = !scene.hasShape;
byId("clear").addEventListener("click", clearMarks);
document.addEventListener("keydown", (event) => event.key === "Escape" && clearMarks());
byId("length").addEventListener("input", ({ target }) => {
  const metres = Number(target.value.trim().replace(",", ".")) / markedLength();
  measuring.metres = metres > 0 && metres < Infinity ? metres : null;
  refresh();
});
window.addEventListener("resize", refresh);
