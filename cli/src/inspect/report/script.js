"use strict";
const find = (selector) => document.querySelector(selector);
const plan = JSON.parse(find("#data").textContent);
const { steps, buffers, ms } = plan;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const greatest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);

// The only way that anything enters the page, so a name can never become markup.
function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function scaled(number, base, units) {
  const power = units.findLastIndex((_, at) => at === 0 || number >= base ** at);
  return (number / base ** power).toFixed(power ? 1 : 0) + units[power];
}
const size = (bytes) => scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB"]);
const count = (number) => scaled(number, 1000, ["", " k", " M", " G"]);
const duration = (time) => scaled(time * 1e6, 1000, [" ns", " µs", " ms", " s"]);
const type = (tensor) => `${tensor.type}[${tensor.shape.join(", ")}]`;

const FAMILIES = {
  product: "products", depthwise: "depthwise and pools", attention: "attention",
  rows: "norms and reductions", other: "other", port: "ports and states", scratch: "scratch",
};

function family(step) {
  if (/^attention/.test(step.operation)) return "attention";
  if (/depthwise/.test(step.kernel) || /^\w+ pool/.test(step.operation)) return "depthwise";
  if (step.macs > 0) return "product";
  return /^(reduce|(log )?softmax|\w+ norm)/.test(step.operation) ? "rows" : "other";
}

// The inputs live from the start, the outputs to the end, and the states throughout.
const [inputs, states, outputs] = plan.blocks.map(([start, end], kind) =>
  buffers.find(({ bytes, live }) => bytes[0] === start && bytes[1] === end &&
    (kind === 2 || live[0] === 0) && (kind === 0 || live[1] >= steps.length)));
const portNames = new Map([[inputs, "the inputs"], [states, "the states"], [outputs, "the outputs"]]);

function bufferFamily(buffer) {
  if (portNames.has(buffer)) return "port";
  return buffer.writers.length ? family(steps[buffer.writers[0]]) : "scratch";
}

function describe(buffer) {
  const { bytes: [start, end], live: [first, after], writers } = buffer;
  const name = portNames.get(buffer) ?? (writers.length ? steps[writers[0]].name : "scratch");
  return `${name}: ${size(end - start)} at byte ${start}, steps ${first} to ${after - 1}`;
}

function drawHeader() {
  document.title = `${plan.model} · Hardwire`;
  find("#model").textContent = plan.model;
  const threads = plan.threads > 1 ? `, ${plan.threads} threads` : "";
  find("#subtitle").textContent = `compiled for ${plan.target}, ${plan.precision}${threads}`;
  const totals = {
    "steps": steps.length, "MACs": count(plan.macs), "weights": size(plan.weight_bytes),
    "arena": size(plan.arena_bytes), "most in use": size(plan.peak_live_bytes),
    "sum of steps": ms ? duration(sum(ms)) : "not timed",
  };
  for (const [name, value] of Object.entries(totals)) {
    const tile = add(find("#totals"), "div");
    add(tile, "dt", {}, name);
    add(tile, "dd", {}, value);
  }
  if (!ms) add(find("#notes"), "li", {}, `Not timed: ${plan.not_timed}`);
  for (const failure of plan.failures) add(find("#notes"), "li", {}, `A run can fail: ${failure}`);
  const present = new Set(buffers.map(bufferFamily));
  for (const [name, label] of Object.entries(FAMILIES)) {
    if (present.has(name)) add(find("#legend"), "li", { class: name }, label);
  }
  find("#by-time").hidden = !ms;
}

// About `most` round numbers from 0 to `end`.
function ticks(end, most, base) {
  const steps = [1, 2, 5, 10].map((n) => n * base ** Math.floor(Math.log(end / most) / Math.log(base)));
  const step = steps.find((step) => step >= end / most) ?? end;
  return Array.from({ length: Math.floor(end / step) + 1 }, (_, at) => at * step);
}

let chosen = -1;

function drawMap() {
  const map = find("#map");
  const { width, height } = map.getBoundingClientRect();
  const [left, right, top, bottom] = [66, width - 24, 8, height - 20];
  const byTime = find("#by-time input").checked && sum(ms) > 0;
  const starts = [0];
  for (const at of steps.keys()) starts.push(starts[at] + (byTime ? ms[at] : 1));
  const [end, bytes] = [starts.at(-1) || 1, plan.arena_bytes || 1];
  const x = (time) => left + (right - left) * time / end;
  const y = (address) => bottom - (bottom - top) * address / bytes;
  const box = (name, [first, after], [low, high]) => {
    const [from, to] = [x(starts[first] ?? 0), x(starts[after] ?? end)];
    const height = Math.max(y(low) - y(high), 2);
    return add(map, "rect",
      { class: name, x: from, width: Math.max(to - from, 1), y: y(low) - height, height });
  };

  map.replaceChildren();
  if (chosen >= 0) box("cursor", [chosen, chosen + 1], [0, bytes]);
  for (const address of ticks(bytes, 6, 2)) {
    add(map, "line", { x1: left, x2: right, y1: y(address), y2: y(address) });
    add(map, "text", { x: left - 6, y: y(address) + 4, "text-anchor": "end" }, size(address));
  }
  for (const time of ticks(end, 14, 10).filter((time) => byTime || Number.isInteger(time))) {
    const label = byTime ? duration(time) : time || "step 0";
    add(map, "text", { x: x(time), y: height - 4, "text-anchor": "middle" }, label);
  }
  for (const buffer of buffers) {
    const shape = box(`buffer ${bufferFamily(buffer)}`, buffer.live, buffer.bytes);
    shape.classList.toggle("chosen", [...buffer.writers, ...buffer.readers].includes(chosen));
    add(shape, "title", {}, describe(buffer));
    shape.onclick = () => choose(buffer.writers[0] ?? buffer.live[0]);
  }
}

// Row 0 is the inputs and the states, and the last row is the outputs.
function drawTable() {
  const ports = (label, list) => {
    const row = add(find("tbody"), "tr", { class: "port" });
    add(add(row, "td"), "span", { class: "operation" }, label);
    const text = list.map((port) => `${port.name}: ${type(port)}`).join(",  ");
    add(row, "td");
    add(row, "td", { colspan: 8, title: text }, text);
  };
  ports(plan.states.length ? "inputs, states" : "inputs", [...plan.inputs, ...plan.states]);
  const slowest = greatest(ms ?? []);
  for (const [at, step] of steps.entries()) {
    const row = add(find("tbody"), "tr", { class: `step ${family(step)}`, tabindex: 0 });
    const cell = (text, name = "") => add(row, "td", { class: name, title: text }, text);
    add(add(row, "td", { title: step.operation }), "span", { class: "operation" }, step.operation);
    cell(at, "number faint");
    cell(step.name);
    cell(type(step));
    cell(step.kernel);
    cell(step.macs ? count(step.macs) : "", "number");
    cell(size(step.bytes), "number");
    const time = cell(ms ? duration(ms[at]) : "", "number time");
    if (slowest) time.style.setProperty("--share", `${100 * ms[at] / slowest}%`);
    cell(ms?.[at] && step.macs ? (2e-6 * step.macs / ms[at]).toFixed(1) : "", "number");
    cell(Object.entries(step.config).map((setting) => setting.join("=")).join(" "), "faint");
    row.onclick = row.onfocus = () => choose(at);
  }
  ports("outputs", plan.outputs);
}

// An edge that skips rows takes the nearest lane that is free, and shares it with its siblings.
function drawGraph() {
  const [ROW, LANE, MOST_LANES] = [26, 8, 16];
  const edges = [
    ...[inputs, states].flatMap((block) => block?.readers ?? []).map((to) => [-1, to]),
    ...plan.edges,
    ...[outputs, states].flatMap((block) => block?.writers ?? []).map((from) => [from, steps.length]),
  ];
  const reach = new Map();
  for (const [from, to] of edges) {
    if (to > from + 1) reach.set(from, Math.max(to, reach.get(from) ?? 0));
  }
  const [lanes, laneOf] = [[], new Map()];
  for (const [from, to] of [...reach].sort((a, b) => (a[1] - a[0]) - (b[1] - b[0]))) {
    const isFree = (lane) => lane.every(([start, end]) => end <= from || to <= start);
    const lane = lanes.find(isFree) ?? lanes[lanes.push([]) - 1];
    lane.push([from, to]);
    laneOf.set(from, 1 + lanes.indexOf(lane) % MOST_LANES);
  }
  const graph = find("#graph");
  const x = LANE * Math.min(lanes.length, MOST_LANES) + 10;
  const y = (step) => (step + 1.5) * ROW;
  graph.setAttribute("width", x + 6);
  graph.setAttribute("height", (steps.length + 2) * ROW);
  for (const [from, to] of edges) {
    const side = to > from + 1 ? -4 - LANE * laneOf.get(from) : 0;
    const d = `M${x} ${y(from)} q${side} 0 ${side} 12 V${y(to) - 12} q0 12 ${-side} 12`;
    add(graph, "path", { d, "data-from": from, "data-to": to });
  }
  for (let at = -1; at <= steps.length; at++) {
    add(graph, "circle", { class: steps[at] ? family(steps[at]) : "port", cx: x, cy: y(at), r: 5.5 });
  }
}

function choose(step) {
  chosen = step;
  document.querySelectorAll("tr.step").forEach((row, at) => row.classList.toggle("chosen", at === step));
  for (const edge of document.querySelectorAll("#graph path")) {
    edge.classList.toggle("chosen", [edge.dataset.from, edge.dataset.to].includes(`${step}`));
  }
  const bytes = (test) => size(sum(buffers.filter(test).map(({ bytes }) => bytes[1] - bytes[0])));
  find("#detail").textContent = `Step ${step}, ${steps[step]?.name} (${steps[step]?.operation}): ` +
    `${bytes(({ readers }) => readers.includes(step))} in, ` +
    `${bytes(({ writers }) => writers.includes(step))} out, ` +
    `${bytes(({ live }) => live[0] <= step && step < live[1])} in use.`;
  drawMap();
}

find("#filter").oninput = ({ target }) => {
  for (const row of document.querySelectorAll("tr.step")) {
    row.classList.toggle("dimmed", !row.textContent.toLowerCase().includes(target.value.toLowerCase()));
  }
};
find("#by-time input").onchange = window.onresize = drawMap;
drawHeader();
drawTable();
drawGraph();
drawMap();
