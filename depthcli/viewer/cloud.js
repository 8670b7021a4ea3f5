// Points, with x right, y down and z ahead. They are splatted with a depth buffer, which needs no WebGL and tells
// which point is under each pixel.
function setUpCloud({ points, colours, normals, spacing, spotOf, start, spans, path = [] }) {
  const canvas = byId("cloud");
  const view = canvas.parentElement;
  const MOST_PIXELS = 900_000;
  const LARGEST_SPLAT = 24;
  let camera = start;
  let owners = new Int32Array(0);
  let waiting = false;

  const focal = () => Math.min(view.clientWidth / spans[0], view.clientHeight / spans[1]);

  function axes() {
    const [sinYaw, cosYaw, sinPitch, cosPitch] = [camera.yaw, camera.pitch].flatMap((angle) => [Math.sin(angle), Math.cos(angle)]);
    const ahead = [-sinYaw * cosPitch, sinPitch, cosYaw * cosPitch];
    const eye = camera.target.map((at, axis) => at - camera.distance * ahead[axis]);
    return { eye, rows: [[cosYaw, 0, sinYaw], [sinYaw * sinPitch, cosPitch, -cosYaw * sinPitch], ahead] };
  }

  function placeOf(point) {
    const { eye, rows } = axes();
    const [x, y, z] = rows.map((row) => row.reduce((sum, along, axis) => sum + along * (point[axis] - eye[axis]), 0));
    return z > 0.02 * camera.distance ? [view.clientWidth / 2 + (focal() * x) / z, view.clientHeight / 2 + (focal() * y) / z] : null;
  }

  function draw() {
    waiting = false;
    const density = Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS / (view.clientWidth * view.clientHeight)));
    const [width, height] = [view.clientWidth, view.clientHeight].map((side) => Math.max(1, Math.round(side * density)));
    Object.assign(canvas, { width, height });
    const nearest = new Float32Array(width * height).fill(Infinity);
    const found = new Int32Array(width * height).fill(-1);
    const { eye: [ex, ey, ez], rows: [[rx, , rz], [dx, dy, dz], [ax, ay, az]] } = axes();
    const [scale, closest] = [focal() * density, 0.02 * camera.distance];
    for (let at = 0; at < colours.length; at++) {
      const x = points[3 * at] - ex, y = points[3 * at + 1] - ey, z = points[3 * at + 2] - ez;
      const depth = ax * x + ay * y + az * z;
      // Walls are left out from behind, so that a room can be looked into.
      if (!(depth > closest) || (normals && normals[3 * at] * x + normals[3 * at + 1] * y + normals[3 * at + 2] * z > 25 * depth)) continue;
      const side = Math.min(LARGEST_SPLAT, Math.ceil((1.3 * scale * spacing(at)) / depth));
      const left = Math.round((width - side) / 2 + (scale * (rx * x + rz * z)) / depth);
      const top = Math.round((height - side) / 2 + (scale * (dx * x + dy * y + dz * z)) / depth);
      for (let row = Math.max(top, 0); row < top + side && row < height; row++) {
        for (let cell = row * width + Math.max(left, 0), end = row * width + Math.min(left + side, width); cell < end; cell++) {
          if (depth < nearest[cell]) {
            nearest[cell] = depth;
            found[cell] = at;
          }
        }
      }
    }
    const pixels = new Uint32Array(found.length);
    for (let cell = 0; cell < found.length; cell++) if (found[cell] >= 0) pixels[cell] = colours[found[cell]];
    canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels.buffer), width), 0, 0);
    owners = found;
    drawOverlay();
  }

  function drawOverlay() {
    const steps = path.map(placeOf).map((place, at, places) => (place ? `${places[at - 1] ? "L" : "M"}${place}` : ""));
    drawMarks(view, (spot) => spot.point && placeOf(spot.point), `<path id="path" style="stroke:#ffb454" d="${steps.join("")}"/>`);
  }

  function move(change) {
    camera = { ...camera, ...change };
    if (!waiting) requestAnimationFrame(draw);
    waiting = true;
  }

  function spotUnder(place = [view.clientWidth / 2, view.clientHeight / 2]) {
    const [column, row] = place.map((at) => Math.floor((at * canvas.width) / view.clientWidth));
    const around = [0, -2, 2].flatMap((down) => [0, -2, 2].map((across) => owners[(row + down) * canvas.width + column + across]));
    const owner = around.find((at) => at >= 0);
    return owner === undefined ? null : spotOf(owner);
  }

  const actions = {
    hover: (place) => pointAt(spotUnder(place)),
    tap: (place) => mark(spotUnder(place)),
    drag: ([x, y]) => move({ yaw: camera.yaw - x / 200, pitch: clamp(camera.pitch + y / 200, -1.55, 1.55) }),
    pan([x, y]) {
      const [[right, down], step] = [axes().rows, camera.distance / focal()];
      move({ target: camera.target.map((at, axis) => at - step * (x * right[axis] + y * down[axis])) });
    },
    zoom: (factor) => move({ distance: clamp(camera.distance / factor, start.distance / 50, start.distance * 20) }),
    arrow: (step, pans) => actions[pans ? "pan" : "drag"](step.map((along) => 20 * along)),
    reset: () => move(start),
  };
  listen(view, actions);
  byId("closer").addEventListener("click", () => actions.zoom(1.4));
  byId("farther").addEventListener("click", () => actions.zoom(1 / 1.4));
  byId("reset").addEventListener("click", actions.reset);
  window.addEventListener("resize", () => move({}));
  measuring.redraws.push(drawOverlay);
  draw();
}

function sceneCloud() {
  const points = Float32Array.from(unpack(scene.points, Int16Array), (along) => along * scene.quantum);
  return {
    points,
    colours: unpack(scene.colours, Uint32Array),
    normals: unpack(scene.normals, Int8Array),
    spacing: () => scene.spacing,
    spotOf: (at) => ({ point: [...points.subarray(3 * at, 3 * at + 3)] }),
    start: { target: [0, 0, 0], distance: 1.6 * scene.radius, yaw: 0, pitch: 0.8 },
    spans: [1, 1],
    path: scene.path,
  };
}

byId("pictures").hidden = !scene.values;
byId("shape").hidden = !scene.hasShape;
refresh();
if (scene.values) setUpPictures().then((cloud) => cloud && setUpCloud(cloud));
else setUpCloud(sceneCloud());
