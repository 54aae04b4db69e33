// The program of audit.html and review.html. `page.py` describes the data that it is given.
// Positions are in the image's pixels, and angles are in degrees, clockwise on the screen.
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const names = data.labels.map((label) => data.classes[label]);
const colourOf = (name) => data.colours[data.classes.indexOf(name)];
const MOST_CAPTIONS = 100, LEAST_DRAG = 5, LEAST_SIDE = 1;

// The work on each tile, which the browser keeps under the tile's identity.

const keyOf = (tile) => JSON.stringify(["checked", tile.image.checksum, tile.area, names]);

function untouched(tile) {
  const boxes = tile.boxes.map(([x, y, width, height, angle, label, score, kept]) => (
    { x, y, width, height, angle, name: data.classes[label], score, state: kept ? "counted" : "suggested" }
  ));
  return { done: false, boxes };
}

function remembered(tile) {
  try {
    return JSON.parse(localStorage.getItem(keyOf(tile)));
  } catch {
    return null;
  }
}

const work = data.tiles.map((tile) => remembered(tile) ?? untouched(tile));
const undone = [], redone = [];
// A new box has the class that was last chosen, and at first the one that the model found most.
const timesFound = (name) => work.reduce((sum, tile) => sum + tile.boxes.filter((box) => box.name === name).length, 0);
let drawnClass = names.map((name) => [timesFound(name), name]).sort((a, b) => b[0] - a[0])[0][1];
let current = 0, selected = null, atRisk = false;
const boxes = () => work[current].boxes;

function remember(number) {
  $("message").textContent = "";
  try {
    localStorage.setItem(keyOf(data.tiles[number]), JSON.stringify(work[number]));
  } catch {
    atRisk = true;
    $("message").textContent = "This browser cannot keep your work. Save it before you close the page.";
  }
}

/** Make one change to the current tile, as a step that can be undone. */
function change(edit) {
  undone.push([[current, structuredClone(work[current])]]);
  redone.length = 0;
  edit();
  remember(current);
  render();
}

function travel(from, to) {
  const step = from.pop();
  if (!step) return;
  to.push(step.map(([number]) => [number, work[number]]));
  for (const [number, earlier] of step) {
    work[number] = earlier;
    remember(number);
  }
  selected = null;
  if (step[0][0] === current) render(); else show(step[0][0]);
}

// Geometry

function cornersOf({ x, y, width, height, angle }) {
  const cos = Math.cos(angle * Math.PI / 180), sin = Math.sin(angle * Math.PI / 180);
  return [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([u, v]) => [
    x + (u * width * cos - v * height * sin) / 2, y + (u * width * sin + v * height * cos) / 2,
  ].map((value) => Math.round(value * 1000) / 1000));
}

function boxAround([a, b, c]) {
  const length = (p, q) => Math.hypot(q[0] - p[0], q[1] - p[1]);
  const angle = Math.atan2(b[1] - a[1], b[0] - a[0]) * 180 / Math.PI;
  return { x: (a[0] + c[0]) / 2, y: (a[1] + c[1]) / 2, width: length(a, b), height: length(b, c), angle };
}

/** Return whether a box's centre is in the tile. One just off the image counts as on its edge. */
function belongs(box, tile) {
  const [x, y] = [box.x, box.y].map((n, axis) => Math.min(Math.max(n, 0), tile.image.size[axis] - 0.5));
  let inside = false;
  for (const ring of tile.area.flat()) {
    ring.slice(1).forEach(([x2, y2], n) => {
      const [x1, y1] = ring[n];
      if ((y1 > y) !== (y2 > y) && x < x1 + (y - y1) * (x2 - x1) / (y2 - y1)) inside = !inside;
    });
  }
  return inside;
}

// The file of labels

function save() {
  const tiles = data.tiles.map((tile, number) => {
    const counted = work[number].boxes.filter((box) => box.state === "counted");
    const listed = (inside) => counted.filter((box) => belongs(box, tile) === inside)
      .map((box) => ({ class: box.name, corners: cornersOf(box) }));
    const { done } = work[number];
    const edited = JSON.stringify(work[number]) !== JSON.stringify(untouched(tile));
    return { image: tile.image, area: tile.area, done, edited, objects: listed(true), neighbours: listed(false) };
  });
  const text = JSON.stringify({ ...data.signature, sample: data.sample, classes: names, tiles });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  link.download = `${document.body.dataset.name}-checked.json`;
  link.click();
  atRisk = false;
  const left = work.filter((tile) => !tile.done).length;
  $("message").textContent = `Saved as ${link.download}.` + (left ? ` Tiles that are not done yet: ${left}.` : "");
}

async function openSaved(file) {
  const identity = (tile) => JSON.stringify([tile.image.checksum, tile.area]);
  const numbers = new Map(data.tiles.map((tile, number) => [identity(tile), number]));
  let opened;
  try {
    const saved = JSON.parse(await file.text());
    if (JSON.stringify(saved.classes) !== JSON.stringify(names)) throw new Error("other classes");
    opened = saved.tiles.filter((tile) => (tile.done || tile.edited) && numbers.has(identity(tile))).map((tile) => {
      const listed = [...tile.objects, ...tile.neighbours];
      const restored = listed.map((box) => ({ ...boxAround(box.corners), name: box.class, state: "counted" }));
      const number = numbers.get(identity(tile)), taken = (box) => restored.some(({ x, y }) => Math.hypot(x - box.x, y - box.y) < 1);
      const suggested = untouched(data.tiles[number]).boxes.filter((box) => box.state === "suggested" && !taken(box));
      return [number, { done: tile.done === true, boxes: [...restored, ...suggested] }];
    }).filter(([number, tile]) => tile.done || !work[number].done);
  } catch {
    opened = [];
  }
  redone.length = 0;
  if (opened.length) travel([opened], undone);
  $("message").textContent = opened.length
    ? `Tiles opened from ${file.name}: ${opened.length}.` : `${file.name} has no labels for this page's tiles and classes.`;
}

// Drawing

const stage = new Konva.Stage({ container: "canvas", width: 1, height: 1 });
const picture = new Konva.Image(), pictureLayer = new Konva.Layer({ listening: false });
const shade = new Konva.Path({ fill: "rgba(0, 0, 0, 0.5)", fillRule: "evenodd" });
const border = new Konva.Path({ stroke: "white", strokeWidth: 1, strokeScaleEnabled: false });
const boxLayer = new Konva.Layer(), shapes = new Konva.Group();
const outline = { strokeWidth: 2, strokeScaleEnabled: false, perfectDrawEnabled: false };
const sketch = new Konva.Rect({ ...outline, listening: false, visible: false });
const handles = new Konva.Transformer({
  rotateEnabled: !data.upright, keepRatio: false, flipEnabled: false, ignoreStroke: true,
  anchorSize: 8, rotateAnchorOffset: 24, borderStroke: "white",
});
stage.add(pictureLayer.add(picture, shade, border), boxLayer.add(shapes, sketch, handles));
Konva.dragButtons = [0];

const placed = ({ x, y, width, height, angle }) => (
  { x, y, width, height, rotation: angle, offsetX: width / 2, offsetY: height / 2 }
);

function shapeOf(box) {
  const shape = new Konva.Rect({
    ...outline, ...placed(box), box,
    stroke: box.state === "rejected" ? "#ff4040" : colourOf(box.name),
    dash: { suggested: [7, 5], rejected: [2, 4] }[box.state],
    opacity: belongs(box, data.tiles[current]) ? 1 : 0.45,
    draggable: box === selected,
  });
  return shape.on("dragend transformend", () => change(() => Object.assign(box, {
    x: shape.x(), y: shape.y(), angle: shape.rotation(), state: "counted",
    width: Math.max(box.width * shape.scaleX(), LEAST_SIDE), height: Math.max(box.height * shape.scaleY(), LEAST_SIDE),
  })));
}

function captionOf(box) {
  const [x, y] = cornersOf(box).reduce((top, corner) => (corner[1] < top[1] ? corner : top));
  return new Konva.Text({
    x, y, text: box === selected ? box.name : names.indexOf(box.name) + 1, fontStyle: "bold", fontSize: 12, offsetX: 4, offsetY: 13, fill: colourOf(box.name), listening: false,
    stroke: "black", strokeWidth: 3, fillAfterStrokeEnabled: true, lineJoin: "round",
  });
}

function render() {
  const tile = data.tiles[current], done = work.filter((state) => state.done).length;
  const counted = boxes().filter((box) => box.state === "counted" && belongs(box, tile));
  // Small boxes lie on top, so that a ship in a harbour can be clicked.
  const bySize = [...boxes()].sort((a, b) => b.width * b.height - a.width * a.height);
  handles.nodes([]);
  shapes.destroyChildren();
  bySize.forEach((box) => shapes.add(shapeOf(box)));
  if (names.length > 1 && counted.length <= MOST_CAPTIONS) counted.forEach((box) => shapes.add(captionOf(box)));
  handles.nodes(shapes.getChildren((shape) => selected && shape.getAttr("box") === selected));
  keepCaptionsSized();

  $("progress").max = work.length;
  $("progress").value = done;
  $("tally").textContent = `${done} of ${work.length} tiles done`;
  const file = tile.image.path.split(/[\\/]/).pop(), [x, y] = tile.window;
  const place = [`Tile ${current + 1}`, `boxes counted: ${counted.length}`, `${file} at x ${x}, y ${y}`, tile.position];
  $("where").textContent = $("where").title = place.filter(Boolean).join(" · ");
  $("done").textContent = work[current].done ? "Mark as not done" : "Done, next tile";
  $("selection").textContent = selected ? describe(selected, tile) : hint();
  $("reject").textContent = selected && selected.state !== "counted" ? "Accept" : "Reject";
  $("reject").disabled = !selected;
  $("undo").disabled = !undone.length;
  $("redo").disabled = !redone.length;
  [...$("tiles").children].forEach((button, number) => {
    button.classList.toggle("done", work[number].done);
    button.ariaCurrent = number === current;
  });
  [...$("classes").children].forEach((button, number) => {
    button.ariaCurrent = names[number] === (selected?.name ?? drawnClass);
  });
}

const hint = () => (axis ? "Now click beside the line, to set the box's width." : `None. A new box will be: ${drawnClass}.`);

function describe(box, tile) {
  const score = box.score === undefined ? "" : `, score ${box.score.toFixed(2)}`;
  const state = belongs(box, tile) ? box.state : "its centre is outside the tile, so it is not counted";
  return `${box.name}${score}: ${state}.`;
}

function keepCaptionsSized() {
  shapes.find("Text").forEach((text) => text.scale({ x: 1 / stage.scaleX(), y: 1 / stage.scaleX() }));
}

function show(number) {
  current = Math.min(Math.max(number, 0), work.length - 1);
  stopDrawing();
  selected = null;
  const tile = data.tiles[current], [x, y, width, height] = tile.view, image = new Image();
  image.onload = () => pictureLayer.batchDraw();
  image.src = tile.picture;
  picture.setAttrs({ image, x, y, width, height });
  const rings = [[[x, y], [x + width, y], [x + width, y + height], [x, y + height]], ...tile.area.flat()];
  const paths = rings.map((ring) => `M${ring.join("L")}Z`);
  shade.data(paths.join(""));
  border.data(paths.slice(1).join(""));
  boxLayer.show();
  $("tiles").children[current].scrollIntoView({ block: "nearest" });
  fit();
  render();
}

// The view

const middle = () => ({ x: stage.width() / 2, y: stage.height() / 2 });
const inImage = (point) => stage.getAbsoluteTransform().copy().invert().point(point);

/** Set the zoom, with a point of the image at a point of the screen. */
function look(scale, point, onScreen = middle()) {
  stage.scale({ x: scale, y: scale });
  stage.position({ x: onScreen.x - point.x * scale, y: onScreen.y - point.y * scale });
  keepCaptionsSized();
}

function fit() {
  const [x, y, width, height] = data.tiles[current].window;
  stage.size({ width: $("canvas").clientWidth, height: $("canvas").clientHeight });
  look(0.88 * Math.min(stage.width() / width, stage.height() / height), { x: x + width / 2, y: y + height / 2 });
}

function zoom(factor, onScreen = middle()) {
  look(Math.min(Math.max(stage.scaleX() * factor, 0.02), 64), inImage(onScreen), onScreen);
}

// Editing

function select(box) {
  selected = box;
  render();
}

function add(box) {
  stopDrawing();
  if (Math.min(box.width, box.height) < LEAST_SIDE) return;
  boxLayer.show();
  change(() => boxes().push(selected = { ...box, name: drawnClass, state: "counted" }));
}

function addInView() {
  const side = 30 / stage.scaleX();
  add({ ...inImage(middle()), width: 2 * side, height: side, angle: 0 });
}

function edit(changes) {
  if (selected) change(() => Object.assign(selected, { state: "counted" }, changes(selected)));
}

function toggleRejected() {
  const state = selected?.state === "counted" ? "rejected" : "counted";
  edit(() => ({ state }));
}

function chooseClass(name) {
  if (name === undefined) return;
  drawnClass = name;
  if (selected) edit(() => ({ name })); else render();
}

function selectNext(step) {
  const own = boxes().filter((box) => belongs(box, data.tiles[current]));
  const at = own.includes(selected) ? own.indexOf(selected) : step > 0 ? -1 : 0;
  select(own.at((at + step) % own.length) ?? null);
  if (!selected) return;
  const { x, y } = stage.getAbsoluteTransform().point(selected);
  if (x < 0 || y < 0 || x > stage.width() || y > stage.height()) look(stage.scaleX(), selected);
}

function nudge(dx, dy, resize) {
  const step = 2 / stage.scaleX();
  if (!selected) stage.move({ x: -40 * dx, y: -40 * dy });
  else if (!resize) edit(({ x, y }) => ({ x: x + dx * step, y: y + dy * step }));
  else edit(({ width, height }) => ({ width: Math.max(width + dx * step, LEAST_SIDE), height: Math.max(height - dy * step, LEAST_SIDE) }));
}

function turn(degrees) {
  if (!data.upright) edit(({ angle }) => ({ angle: angle + degrees }));
}

function finishTile() {
  if (axis) return; // A box is half drawn.
  if (!work[current].done) change(() => { work[current].done = true; });
  const next = work.findIndex((tile, number) => !tile.done && number > current);
  const left = next >= 0 ? next : work.findIndex((tile) => !tile.done);
  if (left >= 0) show(left); else $("message").textContent = "Every tile is done. Now save the labels.";
}

// The mouse. A drag gives a box's axis, from `start` to `end`, and a click then gives its width.

let press = null, axis = null, spaceHeld = false;

function stopDrawing() {
  press = axis = null;
  sketch.hide();
}

function sketched(start, end, side) {
  const dx = end.x - start.x, dy = end.y - start.y, length = Math.hypot(dx, dy);
  const centre = { x: start.x + dx / 2, y: start.y + dy / 2 };
  if (data.upright) return { ...centre, width: Math.abs(dx), height: Math.abs(dy), angle: 0 };
  const height = 2 * Math.abs(dx * (side.y - start.y) - dy * (side.x - start.x)) / length;
  return { ...centre, width: length, height, angle: Math.atan2(dy, dx) * 180 / Math.PI };
}

function pointerOf(event) {
  stage.setPointersPositions(event);
  return stage.getPointerPosition();
}

stage.on("mousedown", ({ evt, target }) => {
  document.activeElement.blur();
  const onScreen = pointerOf(evt), point = inImage(onScreen), pans = evt.button !== 0 || spaceHeld;
  if (axis && !pans) add(sketched(axis.start, axis.end, point));
  else if (pans || !(target.draggable() || target.getParent() === handles)) {
    press = { onScreen, point, pans, box: target.getAttr("box") ?? null, dragged: false };
  }
});

addEventListener("mousemove", (event) => {
  if (!press && !axis) return;
  const onScreen = pointerOf(event), point = inImage(onScreen);
  if (press?.pans) return look(stage.scaleX(), press.point, onScreen);
  if (press) press.dragged ||= Math.hypot(onScreen.x - press.onScreen.x, onScreen.y - press.onScreen.y) > LEAST_DRAG;
  if (axis || press.dragged) {
    const box = axis ? sketched(axis.start, axis.end, point) : sketched(press.point, point, point);
    sketch.setAttrs({ ...placed(box), stroke: colourOf(drawnClass), visible: true });
  }
});

addEventListener("mouseup", (event) => {
  const ended = press;
  press = null;
  if (!ended || ended.pans) return;
  const end = inImage(pointerOf(event));
  if (!ended.dragged) select(ended.box);
  else if (data.upright) add(sketched(ended.point, end));
  else {
    axis = { start: ended.point, end };
    select(null);
  }
});

stage.on("contextmenu", ({ evt }) => evt.preventDefault());
stage.on("wheel", ({ evt }) => {
  evt.preventDefault();
  zoom(1.2 ** -Math.min(Math.max(evt.deltaY / 50, -1), 1), pointerOf(evt));
});

// The keyboard and the buttons

const undo = () => travel(undone, redone), redo = () => travel(redone, undone);
const KEYS = {
  enter: finishTile,
  n: () => show(current + 1),
  p: () => show(current - 1),
  j: () => selectNext(1),
  k: () => selectNext(-1),
  x: toggleRejected,
  delete: toggleRejected,
  backspace: toggleRejected,
  c: () => chooseClass(names[(names.indexOf(selected?.name ?? drawnClass) + 1) % names.length]),
  b: addInView,
  arrowleft: (shift) => nudge(-1, 0, shift),
  arrowright: (shift) => nudge(1, 0, shift),
  arrowup: (shift) => nudge(0, -1, shift),
  arrowdown: (shift) => nudge(0, 1, shift),
  q: () => turn(-3),
  e: () => turn(3),
  "+": () => zoom(1.4),
  "=": () => zoom(1.4),
  "-": () => zoom(1 / 1.4),
  f: fit,
  h: () => boxLayer.visible(!boxLayer.visible()),
  escape: () => { stopDrawing(); select(null); },
  " ": () => { spaceHeld = true; },
  ...Object.fromEntries(names.slice(0, 10).map((name, number) => [(number + 1) % 10, () => chooseClass(name)])),
};
const CONTROL_KEYS = { z: (shift) => (shift ? redo() : undo()), y: redo, s: save };

function listen() {
  addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase(), action = (event.ctrlKey || event.metaKey ? CONTROL_KEYS : KEYS)[key];
    const pressesButton = event.target.tagName === "BUTTON" && ["enter", " "].includes(key);
    // A held Enter would mark tiles as done that nobody has seen.
    if (!action || event.altKey || pressesButton || (event.repeat && key === "enter")) return;
    event.preventDefault();
    action(event.shiftKey);
  });
  addEventListener("keyup", (event) => { spaceHeld &&= event.key !== " "; });
  // After a click, Enter and Space go to the tile again, and not to the button.
  addEventListener("click", (event) => { if (event.detail) event.target.closest("button")?.blur(); });
  addEventListener("resize", fit);
  addEventListener("beforeunload", (event) => { if (atRisk) event.preventDefault(); });
  // Another tab may show the same tiles.
  addEventListener("storage", ({ key }) => {
    const number = data.tiles.findIndex((tile) => keyOf(tile) === key);
    if (number < 0) return;
    work[number] = remembered(data.tiles[number]) ?? work[number];
    select(number === current ? null : selected);
  });
  const done = () => (work[current].done ? change(() => { work[current].done = false; }) : finishTile());
  const clicks = { undo, redo, save, fit, done, reject: toggleRejected, open: () => $("file").click() };
  for (const [id, action] of Object.entries(clicks)) $(id).onclick = action;
  $("file").onchange = async ({ target }) => {
    if (target.files.length) await openSaved(target.files[0]);
    target.value = "";
  };
}

function addButton(list, text, onclick) {
  return $(list).appendChild(Object.assign(document.createElement("button"), { textContent: text, onclick }));
}

data.tiles.forEach((_, number) => addButton("tiles", number + 1, () => show(number)));
names.forEach((name, number) => {
  const button = addButton("classes", `${number + 1} ${name}`, () => chooseClass(name));
  button.style.borderLeftColor = colourOf(name);
});
if (work.length) {
  listen();
  show(Math.max(work.findIndex((tile) => !tile.done), 0));
} else {
  $("message").textContent = "The model detected nothing, so there is nothing to review. Run `audit` to look for what it missed.";
  document.querySelectorAll("button").forEach((button) => { button.disabled = true; });
}
