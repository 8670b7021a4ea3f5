// The image and its map, side by side, zoomed and panned together. Returns their cloud.
async function setUpPictures() {
  const [width, height] = scene.size;
  const [fx, fy, cx, cy] = scene.intrinsics;
  const values = unpack(scene.values, Float32Array); // a minus sign keeps a pixel out of the cloud
  const views = [...document.querySelectorAll(".pair .view")];
  const valueAt = (u, v) => (scene.hasShape ? Math.abs : Number)(values[clamp(v, 0, height - 1) * width + clamp(u, 0, width - 1)]);
  const inCamera = (u, v, depth) => [((u - cx) / fx) * depth, ((v - cy) / fy) * depth, depth];
  let zoom = 1;
  let corner = [0, 0];

  function spotAt(column, row) {
    const [u, v] = [clamp(Math.floor(column), 0, width - 1), clamp(Math.floor(row), 0, height - 1)];
    const [value, reach] = [valueAt(u, v), Math.ceil(width / 120)];
    const bends = [[reach, 0], [0, reach]].map(([x, y]) => Math.abs(value / valueAt(u + x, v + y) + value / valueAt(u - x, v - y) - 2));
    const point = scene.hasShape && value > 0 && value < Infinity ? inCamera(u, v, value) : null;
    return { pixel: [u, v], value, point, atEdge: Math.max(...bends) > 0.1 };
  }

  const magnification = () => (zoom * views[0].getBoundingClientRect().width) / width;
  const pixelUnder = (place) => place.map((at, axis) => corner[axis] + at / magnification());
  const cursorPixel = () => measuring.cursor?.pixel ?? [width >> 1, height >> 1];
  const placeOf = (pixel) => pixel.map((at, axis) => (at + 0.5 - corner[axis]) * magnification());

  function moveTo(wanted) {
    corner = wanted.map((at, axis) => clamp(at, 0, scene.size[axis] * (1 - 1 / zoom)));
    refresh();
  }

  const actions = {
    hover: (place) => pointAt(spotAt(...pixelUnder(place))),
    tap: (place) => mark(spotAt(...(place ? pixelUnder(place) : cursorPixel()))),
    drag: (step, place) => (zoom > 1 ? actions.pan(step) : actions.hover(place)),
    pan: (step) => moveTo(pixelUnder(step.map((along) => -along))),
    zoom(factor, place = placeOf(cursorPixel())) {
      const held = pixelUnder(place);
      zoom = clamp(zoom * factor, 1, 32);
      moveTo(held.map((at, axis) => at - place[axis] / magnification()));
    },
    arrow(step, isLong) {
      pointAt(spotAt(...cursorPixel().map((at, axis) => at + step[axis] * (isLong ? 20 : 1))));
      moveTo(cursorPixel().map((at, axis) => clamp(corner[axis], at + 1 - scene.size[axis] / zoom, at)));
    },
    reset: () => actions.zoom(0),
  };
  for (const view of views) listen(view, actions);

  byId("scale").firstChild.style.background = `linear-gradient(to right, ${scene.scale.colours.join(",")})`;
  measuring.redraws.push(() => {
    for (const view of views) {
      view.firstChild.style.transform = `translate(${corner.map((at) => `${-at * magnification()}px`)}) scale(${zoom})`;
      drawMarks(view, (spot) => spot.pixel && placeOf(spot.pixel));
    }
    byId("scale").lastChild.innerHTML = scene.scale.ticks.map((tick) => `<span>${written(tick)}</span>`).join("");
  });
  await byId("picture").decode();
  refresh();
  if (!scene.hasShape) return null;

  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.drawImage(byId("picture"), 0, 0);
  const points = new Float32Array(3 * values.length).fill(NaN);
  values.forEach((depth, at) => depth > 0 && depth < Infinity && points.set(inCamera(at % width, Math.floor(at / width), depth), 3 * at));
  const depths = values.filter((depth, at) => at % 7 === 0 && depth > 0 && depth < Infinity).sort();
  const middle = depths[depths.length >> 1] ?? 1;
  return {
    points,
    colours: new Uint32Array(context.getImageData(0, 0, width, height).data.buffer),
    spacing: (at) => points[3 * at + 2] / fx,
    spotOf: (at) => spotAt(at % width, at / width),
    start: { target: [0, 0, middle], distance: middle, yaw: 0.3, pitch: 0.15 },
    spans: [(1.25 * width) / fx, (1.25 * height) / fy],
  };
}
