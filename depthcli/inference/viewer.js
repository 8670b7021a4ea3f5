"use strict";
const byId = (id) => document.getElementById(id);
const scene = JSON.parse(byId("scene").textContent);
const [width, height] = scene.size;
const [fx, fy, cx, cy] = scene.intrinsics;
const packed = atob(document.getElementById("values").textContent);
const values = new Float32Array(Uint8Array.from(packed, (c) => c.charCodeAt(0)).buffer);
const unit = { depth: "m", disparity: "px" }[scene.kind] ?? `(${scene.kind}, no unit)`;

const valueAt = ([u, v]) => (scene.hasShape ? Math.abs(values[v * width + u]) : values[v * width + u]);
const pointAt = ([u, v]) => [(u - cx) / fx, (v - cy) / fy, 1].map((ray) => ray * valueAt([u, v]));
const isValid = (pixel) => (valueAt(pixel) > 0 && valueAt(pixel) < Infinity) || scene.kind === "inverse";
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

function pixelUnder(event) {
  const box = event.currentTarget.getBoundingClientRect();
  const u = Math.floor(((event.clientX - box.left) / box.width) * width);
  const v = Math.floor(((event.clientY - box.top) / box.height) * height);
  return [clamp(u, 0, width - 1), clamp(v, 0, height - 1)];
}

function drawMarks(ends, cursor) {
  const place = ([u, v]) => `${u + 0.5} ${v + 0.5}`;
  for (const overlay of document.querySelectorAll(".view svg")) {
    overlay.setAttribute("viewBox", `0 0 ${width} ${height}`);
    overlay.children[0].setAttribute("d", ends.length === 2 ? `M${ends.map(place).join("L")}` : "");
    overlay.children[1].setAttribute("d", [...ends, cursor].map((pixel) => `M${place(pixel)}h0`).join(""));
  }
}

function setUpMeasuring() {
  let ends = [];
  for (const view of document.querySelectorAll(".view")) {
    view.addEventListener("pointermove", (event) => {
      const pixel = pixelUnder(event);
      const missing = valueAt(pixel) === Infinity ? "infinitely far" : "unknown";
      const value = isValid(pixel) ? `${valueAt(pixel).toFixed(3)} ${unit}` : missing;
      byId("value").value = `(${pixel.map((at) => at * scene.step).join(", ")}): ${value}`;
      drawMarks(ends, pixel);
    });
    view.addEventListener("click", (event) => {
      const pixel = pixelUnder(event);
      if (!scene.hasShape || !isValid(pixel)) return;
      ends = ends.length === 1 ? [ends[0], pixel] : [pixel];
      const [from, to] = ends.map(pointAt);
      const length = to && Math.hypot(...from.map((at, axis) => at - to[axis]));
      byId("distance").value = to ? `Distance: ${length.toFixed(3)} ${unit}` : "Click a second point.";
      drawMarks(ends, pixel);
    });
  }
}

function pictureColours() {
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.drawImage(byId("picture"), 0, 0);
  return new Uint32Array(context.getImageData(0, 0, width, height).data.buffer);
}

// Points are drawn in software with a depth buffer, which works where WebGL is switched off.
function setUpCloud() {
  const canvas = byId("cloud");
  const context = canvas.getContext("2d");
  const frame = context.createImageData(canvas.width, canvas.height);
  const pixels = new Uint32Array(frame.data.buffer);
  const nearest = new Float32Array(pixels.length);
  const colours = pictureColours();
  const valid = values.filter((value, index) => value > 0 && index % 7 === 0).sort();
  const pivot = valid[valid.length >> 1] ?? 1;
  const fit = 0.8 * Math.min(canvas.width / width, canvas.height / height);
  const start = { yaw: 0.35, pitch: 0.2, zoom: 1 };
  let view = { ...start };
  let waiting = false;

  function draw() {
    waiting = false;
    pixels.fill(0);
    nearest.fill(Infinity);
    const [sinYaw, cosYaw] = [Math.sin(view.yaw), Math.cos(view.yaw)];
    const [sinPitch, cosPitch] = [Math.sin(view.pitch), Math.cos(view.pitch)];
    const scale = fit * view.zoom;
    for (let index = 0; index < values.length; index++) {
      const depth = values[index];
      if (!(depth > 0)) continue;
      const x = (((index % width) - cx) / fx) * depth;
      const y = ((Math.floor(index / width) - cy) / fy) * depth;
      const turned = cosYaw * (depth - pivot) - sinYaw * x;
      const z = cosPitch * turned + sinPitch * y + pivot;
      if (z < 0.05 * pivot) continue;
      const left = Math.round(canvas.width / 2 + (scale * fx * (cosYaw * x + sinYaw * (depth - pivot))) / z);
      const top = Math.round(canvas.height / 2 + (scale * fy * (cosPitch * y - sinPitch * turned)) / z);
      const side = Math.min(8, Math.ceil((1.3 * scale * depth) / z));
      if (left < 0 || top < 0 || left + side > canvas.width || top + side > canvas.height) continue;
      for (let row = top; row < top + side; row++) {
        for (let at = row * canvas.width + left, end = at + side; at < end; at++) {
          if (z < nearest[at]) {
            nearest[at] = z;
            pixels[at] = colours[index];
          }
        }
      }
    }
    context.putImageData(frame, 0, 0);
  }

  function move(change) {
    view = { ...view, ...change };
    if (!waiting) requestAnimationFrame(draw);
    waiting = true;
  }

  canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
  canvas.addEventListener("pointermove", (event) => {
    if (!event.buttons) return;
    move({ yaw: view.yaw - event.movementX / 200, pitch: clamp(view.pitch + event.movementY / 200, -1.5, 1.5) });
  });
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    move({ zoom: clamp(view.zoom * Math.exp(-event.deltaY / 600), 0.2, 10) });
  });
  canvas.addEventListener("dblclick", () => move(start));
  draw();
}

setUpMeasuring();
byId("shape").hidden = byId("distance").hidden = !scene.hasShape;
if (scene.hasShape) byId("picture").decode().then(setUpCloud);
