"use strict";
// Names come from users' files, so they only ever reach the page through textContent.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const COLOURS = ["#4ea1ff", "#ffb347", "#5fd38d", "#e879c9", "#ff6b6b", "#a58bff", "#4fd6d6", "#d6d65a"];
const colour = (index) => COLOURS[index % COLOURS.length];

function bytes(text) {
  const binary = atob(text), result = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) result[i] = binary.charCodeAt(i);
  return result;
}

function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

const series = Object.fromEntries(Object.entries(data.floats).map(([k, v]) => [k, new Float32Array(bytes(v).buffer)]));
const spectrogram = bytes(data.spectrogram), maps = bytes(data.maps);
const steps = series.step ? series.step.length : 0;
const film = byId("film");
const valueOf = (step, part) => series.action[step * data.actions.length + part];
const lanes = [];
let current = 0, first = 0, span = steps; // the step under the cursor, and the steps in view

// The steps under each pixel column: [x, from, to).
function* columns(width, perStep = 1) {
  for (let x = 0; x < width; x++) {
    const from = Math.floor((first + (span * x) / width) * perStep);
    yield [x, from, Math.min(Math.max(from + 1, Math.floor((first + (span * (x + 1)) / width) * perStep)), steps * perStep)];
  }
}

function mean(value, from, to) {
  let sum = 0;
  for (let i = from; i < to; i++) sum += value(i);
  return sum / (to - from);
}

function lane(title, height, draw, keys = [], reading = null) {
  const row = add(byId("lanes"), "div", "lane"), label = add(row, "div"), plot = add(row, "div", "plot");
  add(label, "b", "", title);
  const values = keys.map(([name, tint]) => {
    const key = add(label, "span", "key");
    add(key, "i").style.background = tint;
    add(key, "span", "", name);
    return add(key, "span");
  });
  const canvas = add(plot, "canvas");
  canvas.height = height;
  canvas.style.height = `${height}px`;
  const position = (event) => first + (span * (event.clientX - plot.getBoundingClientRect().left)) / plot.clientWidth;
  plot.onpointerdown = (event) => { plot.setPointerCapture(event.pointerId); seek(position(event)); };
  plot.onpointermove = (event) => { if (event.buttons) seek(position(event)); };
  plot.onwheel = (event) => {
    event.preventDefault();
    const pivot = position(event), zoomed = Math.min(steps, Math.max(20, span * 1.002 ** event.deltaY));
    view(pivot - ((pivot - first) * zoomed) / span, zoomed);
  };
  lanes.push({ canvas, draw, values, reading, cursor: add(plot, "div", "cursor") });
}

// Shares that add up to 1, stacked. `line` is drawn over them in white.
function stacked(title, height, names, share, line = null) {
  const keys = names.map((name, k) => [name, colour(k)]).concat(line ? [["activation", "#fff"]] : []);
  lane(title, height, (context, width) => {
    for (const [x, from, to] of columns(width)) {
      let y = height;
      names.forEach((_, k) => {
        const part = height * mean((i) => share(i, k), from, to);
        context.fillStyle = colour(k);
        context.fillRect(x, (y -= part), 1, part);
      });
      context.fillStyle = "#fff";
      if (line) context.fillRect(x, height * (1 - mean(line, from, to)) - 1, 1, 2);
    }
  }, keys, (i, k) => ` ${Math.round(100 * (k < names.length ? share(i, k) : line(i)))}%`);
}

// The largest value under each column, so that one bad step still shows in an hour.
function peaks(context, width, height, values, top, tint) {
  context.fillStyle = tint;
  for (const [x, from, to] of columns(width)) {
    const part = height * Math.min(1, values.subarray(from, to).reduce((a, b) => Math.max(a, b), 0) / top);
    context.fillRect(x, height - part, 1, part);
  }
}

function drawSpectrogram(context, width, height) {
  const image = context.createImageData(width, height);
  for (const [x, from, to] of columns(width, data.columns)) {
    for (let band = 0; band < data.bands; band++) {
      const level = mean((i) => spectrogram[i * data.bands + band], from, to) / 255;
      const pixel = [380 * level ** 1.3, 255 * level ** 2.5, 150 * Math.sin(Math.PI * level) + 120 * level ** 4, 255];
      for (const row of [0, 1]) image.data.set(pixel, 4 * ((height - 1 - 2 * band - row) * width + x));
    }
  }
  context.putImageData(image, 0, 0);
}

// On the left, each cell in a colour of its content. On the right, the context read's weight on it.
function drawMap() {
  const [rows, columns] = data.map_shape, canvas = byId("map"), context = canvas.getContext("2d");
  const side = canvas.height / Math.max(rows, columns), second = canvas.width - canvas.height;
  const cells = maps.subarray(4 * rows * columns * current, 4 * rows * columns * (current + 1));
  const box = (cell, left) => [left + (cell % columns) * side, Math.floor(cell / columns) * side, side, side];
  context.clearRect(0, 0, canvas.width, canvas.height);
  for (let cell = 0; cell < rows * columns; cell++) {
    const [red, green, blue, read] = cells.subarray(4 * cell, 4 * cell + 4);
    context.fillStyle = `rgb(${red}, ${green}, ${blue})`;
    context.fillRect(...box(cell, 0));
    context.fillStyle = `rgb(${read}, ${0.7 * read}, ${0.2 * read})`;
    context.fillRect(...box(cell, second));
  }
  context.strokeStyle = "#fff";
  context.lineWidth = 2;
  for (const left of [0, second]) context.strokeRect(...box(series.map_written[current], left));
}

// Each part of a continuous action, between its limits.
function drawValues(context, width, height) {
  for (const [x, from, to] of columns(width)) {
    data.limits.forEach((limit, k) => {
      context.fillStyle = colour(k);
      context.fillRect(x, ((height - 3) * (1 - mean((i) => valueOf(i, k), from, to) / limit)) / 2, 1, 3);
    });
  }
}

function view(from, count) {
  span = count;
  first = Math.min(Math.max(from, 0), steps - span);
  for (const { canvas, draw } of lanes) {
    canvas.width = Math.max(canvas.clientWidth, 1);
    draw(canvas.getContext("2d"), canvas.width, canvas.height);
  }
  byId("axis").replaceChildren();
  for (let tick = 0; tick <= 6; tick++) {
    add(byId("axis"), "span", "", `${series.time_s[Math.min(steps - 1, Math.floor(first + (span * tick) / 6))].toFixed(1)} s`);
  }
  mark();
}

function mark() {
  const fraction = (current + 0.5 - first) / span;
  for (const { cursor, values, reading } of lanes) {
    cursor.style.left = `${100 * fraction}%`;
    cursor.hidden = fraction < 0 || fraction > 1;
    if (reading) values.forEach((value, k) => { value.textContent = reading(current, k); });
  }
  byId("scrub").value = current;
  byId("where").textContent = `Step ${series.step[current]} at ${series.time_s[current].toFixed(2)} s, option ${series.option[current]}`
    + (series.reset[current] ? ", memory cleared" : "");
  byId("action").textContent = data.limits
    ? data.actions.map((name, k) => `${name} ${valueOf(current, k).toFixed(2)}`).join(", ")
    : data.actions[series.action[current]];
  if (maps.length) drawMap();
  byId("fault").textContent = data.faults[series.fault[current]];
}

function show(step) {
  current = Math.min(Math.max(Math.floor(step), 0), steps - 1);
  if (current < Math.floor(first) || current >= first + span) view(current - span / 10, span);
  else mark();
}

function seek(step) {
  show(step);
  // Halfway to the next step, because the container shifts pictures a few milliseconds to suit the sound.
  film.currentTime = (series.film_s[current] + (series.film_s[current + 1] ?? series.film_s[current] + 0.05)) / 2;
}

function follow() {
  let low = 0;
  for (let high = steps - 1; low < high; ) {
    const middle = (low + high + 1) >> 1;
    if (series.film_s[middle] <= film.currentTime + 0.0005) low = middle;
    else high = middle - 1;
  }
  show(low);
  if (!film.paused) requestAnimationFrame(follow);
}

function build() {
  const table = (name, width) => (i, k) => series[name][i * width + k];
  const slowest = series.latency_ms.reduce((a, b) => Math.max(a, b), 0);
  lane("Sound, 0 to 8 kHz", 2 * data.bands, drawSpectrogram);
  stacked("Attention", 60, data.sensors, table("attention", data.sensors.length));
  stacked("Option", 22, Array.from({ length: data.options }, (_, k) => `${k}:`), (i, k) => series.option[i] === k);
  if (data.limits) {
    lane("Action", 72, drawValues, data.actions.map((name, k) => [name, colour(k)]), (i, k) => ` ${valueOf(i, k).toFixed(2)}`);
  } else stacked("Action probabilities", 72, data.actions, table("probabilities", data.actions.length));
  byId("memory").hidden = !maps.length;
  if (series.gate_activations) {
    const causes = [...data.sensors, "hidden state", "bias"], shares = table("gate_shares", 2 * causes.length);
    for (const [gate, title] of [[1, "Forget gate"], [0, "Input gate"]]) {
      const share = (i, k) => shares(i, gate * causes.length + k);
      stacked(`${title}, and what drives it`, 72, causes, share, (i) => series.gate_activations[2 * i + gate]);
    }
  }
  lane("Faults and resets", 22, (context, width, height) => {
    peaks(context, width, height, series.reset, 2, "#98a2b3");
    peaks(context, width, height, series.fault, 1, "#ff5a4f");
  }, [["fault", "#ff5a4f"], ["memory cleared", "#98a2b3"]]);
  lane(`Latency, 0 to ${slowest.toFixed(1)} ms`, 36, (context, width, height) => {
    peaks(context, width, height, series.latency_ms, slowest, colour(0));
  }, [["", colour(0)]], (i) => `${series.latency_ms[i].toFixed(2)} ms`);

  const pieces = Array.from(document.querySelectorAll(".film"), (piece) => bytes(piece.textContent));
  film.src = URL.createObjectURL(new Blob(pieces, { type: "video/webm" }));
  film.onplay = follow;
  film.onseeked = () => { if (film.paused) follow(); };
  film.onloadedmetadata = () => seek(current);
  byId("scrub").max = steps - 1;
  byId("scrub").oninput = (event) => seek(event.target.valueAsNumber);
  film.onclick = byId("play").onclick = () => (film.paused ? film.play() : film.pause());
  byId("whole").onclick = () => view(0, steps);
  const begins = (fault, i) => fault && fault !== series.fault[i - 1];
  byId("next-fault").disabled = !series.fault.some(begins);
  byId("next-fault").onclick = () => {
    const next = series.fault.findIndex((fault, i) => i > current && begins(fault, i));
    seek(next < 0 ? series.fault.findIndex(begins) : next);
  };
  document.onkeydown = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (move) { event.preventDefault(); seek(current + move); }
  };
  window.onresize = () => view(first, span);
  view(0, steps);
}

document.title = byId("title").textContent = `casl: ${data.title}`;
byId("summary").textContent = `${steps} steps of ${data.policy}`;
if (steps) build();
