// Draws the memory map and the roofline, and sorts tables. Names reach the page only as text, never as markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const tip = document.getElementById("tip");
const MARGIN = { left: 88, right: 12, top: 10, bottom: 24 };
const LANE = 14; // the height of one engine under the map, in pixels
const AXIS_TITLE = 18; // the height of the line under the roofline's numbers
const REACH = 6; // how near the pointer must be to a mark

const short = (number) => String(Number(number.toPrecision(3)));
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function formatSize(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(2))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function formatTime(ns, digits = 4) {
  const [scale, unit] = ns >= 1e9 ? [1e9, "s"] : ns >= 1e6 ? [1e6, "ms"] : [1e3, "us"];
  return `${Number((ns / scale).toPrecision(digits))} ${unit}`;
}

/** A pen for a canvas, cleared and sharp at its present size, and the box that a plot may fill. */
function begin(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return [pen, { left: MARGIN.left, right: width - MARGIN.right, top: MARGIN.top, bottom: height - MARGIN.bottom }];
}

function label(pen, text, x, y, align) {
  pen.fillStyle = getComputedStyle(document.body).color;
  pen.textAlign = align;
  pen.fillText(text, x, y);
}

function rule(pen, x, y, width, height) {
  pen.fillStyle = colour("rule");
  pen.fillRect(x, y, width, height);
}

/** Show what `describe(x, y)` says about the place under the pointer. */
function explainOnHover(canvas, describe) {
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  canvas.addEventListener("pointermove", (event) => {
    const lines = describe(event.offsetX, event.offsetY);
    tip.hidden = !lines;
    if (!lines) return;
    tip.textContent = lines.join("\n");
    const place = (at, size, room) => `${Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14)}px`;
    tip.style.left = place(event.clientX, tip.offsetWidth, document.documentElement.clientWidth);
    tip.style.top = place(event.clientY, tip.offsetHeight, innerHeight);
  });
}

function spillLines(spill) {
  const lines = [spill.cause, `spilled at ${formatTime(spill.at_s * 1e9)}, with ${formatSize(spill.live_bytes)} live:`];
  lines.push(...spill.live.map((each) => `    ${formatSize(each.bytes)}  ${each.tensor} (${each.role})`));
  lines.push(`while it is away, ${spill.crowded_by} wants ${formatSize(spill.crowded_bytes)} in all`);
  if (spill.needed_by !== null) lines.push(`next read by ${spill.needed_by} at ${formatTime(spill.needed_at_s * 1e9)}`);
  return lines;
}

function memoryMap(canvas) {
  const text = (index) => data.texts[index];
  const events = data.events.map(([start, end, engine, name, node]) => ({ start, end, engine, name, node }));
  const liveRanges = data.liveRanges.map(([first, last, lo, hi, tensor, role, tile, spill, filled]) => {
    const kind = filled ? "filled" : spill >= 0 ? "spilled" : text(role);
    return { start: events[first].start, end: events[last].end, lo, hi, tensor, role, tile, spill, kind };
  });
  const engines = [...new Set(events.map((event) => event.engine))].sort((a, b) => text(a).localeCompare(text(b)));
  const whole = [events.reduce((least, event) => Math.min(least, event.start), Infinity), data.end];
  let [from, to] = whole;
  let box, floor, anchor;
  const x = (time) => box.left + ((time - from) / (to - from || 1)) * (box.right - box.left);
  const timeAt = (at) => from + ((Math.min(Math.max(at, box.left), box.right) - box.left) / (box.right - box.left)) * (to - from);
  const y = (address) => floor - (address / data.memory) * (floor - box.top);
  const laneTop = (engine) => floor + 6 + LANE * engines.indexOf(engine);

  function drawAxes(pen) {
    const block = 2 ** Math.ceil(Math.log2(data.memory / 8));
    for (let address = 0; address <= data.memory; address += block) {
      rule(pen, box.left, y(address), box.right - box.left, 1);
      label(pen, formatSize(address), box.left - 6, y(address), "right");
    }
    const rough = (to - from || 1) / ((box.right - box.left) / 110);
    const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(rough))).find((n) => n >= rough);
    for (let time = Math.ceil(from / step) * step; time <= to; time += step) {
      rule(pen, x(time), box.top, 1, box.bottom - box.top + 4);
      label(pen, formatTime(time, 8), Math.min(x(time), box.right - 12), box.bottom + 14, "center");
    }
    for (const engine of engines) label(pen, text(engine), box.left - 6, laneTop(engine) + LANE / 2, "right");
  }

  function draw(selectedTo) {
    let pen;
    [pen, box] = begin(canvas);
    floor = box.bottom - 6 - LANE * engines.length;
    drawAxes(pen);
    const bar = ({ start, end }, top, height) => {
      if (end < from || start > to) return;
      const left = x(Math.max(start, from));
      const width = x(Math.min(end, to)) - left;
      pen.fillRect(left, top, width > 3 ? width - 0.7 : Math.max(width, 0.5), height > 3 ? height - 0.7 : height);
    };
    for (const kind of ["weight", "scratch", "input", "activation", "filled", "spilled"]) {
      pen.fillStyle = colour(kind);
      for (const live of liveRanges) if (live.kind === kind) bar(live, y(live.hi), Math.max(y(live.lo) - y(live.hi), 0.5));
    }
    const shades = new Map([["spill", "spilled"], ["fill", "filled"], ["load", "weight"]].map(([op, kind]) => [op, colour(kind)]));
    const usual = colour("activation");
    for (const event of events) {
      pen.fillStyle = shades.get(text(event.name)) ?? usual;
      bar(event, laneTop(event.engine) + 1, LANE - 2);
    }
    if (selectedTo !== undefined) rule(pen, anchor, box.top, selectedTo - anchor, box.bottom - box.top);
  }

  explainOnHover(canvas, (atX, atY) => {
    if (atX < box.left || anchor !== undefined) return null;
    const during = (each) => x(each.start) - 1 <= atX && atX <= x(each.end) + 1;
    const span = (each) => `${formatTime(each.start)} to ${formatTime(each.end)}`;
    if (atY > floor) {
      const event = events.find((each) => during(each) && Math.abs(atY - laneTop(each.engine) - LANE / 2) <= LANE / 2);
      if (!event) return null;
      // A tensor that several tasks write is one spill, which is listed under the first of them.
      const position = events.indexOf(event);
      const isWritten = (spill, number) => data.spillEvents[number] <= position && spill.tensor === text(event.node);
      const spill = text(event.name) === "spill" && data.spills.findLast(isWritten);
      return [text(event.node), `${text(event.name)} on ${text(event.engine)}, ${span(event)}`, ...(spill ? spillLines(spill) : [])];
    }
    const live = liveRanges.findLast((each) => during(each) && y(each.hi) - 0.5 <= atY && atY <= y(each.lo) + 0.5);
    return live && [
      text(live.tensor),
      `${text(live.role)} ${text(live.tile)}, ${formatSize(live.hi - live.lo)} at address ${live.lo}`,
      span(live),
      ...(live.spill >= 0 ? spillLines(data.spills[live.spill]) : []),
    ];
  });
  canvas.addEventListener("pointerdown", (event) => (anchor = event.offsetX));
  canvas.addEventListener("pointermove", (event) => anchor !== undefined && draw(event.offsetX));
  for (const ending of ["pointerup", "pointerleave"]) {
    canvas.addEventListener(ending, (event) => {
      if (anchor === undefined) return;
      const [a, b] = [anchor, event.offsetX].map(timeAt).sort((p, q) => p - q);
      if (Math.abs(event.offsetX - anchor) > REACH && b - a >= 1) [from, to] = [a, b];
      anchor = undefined;
      draw();
    });
  }
  canvas.addEventListener("dblclick", () => {
    [from, to] = whole;
    draw();
  });
  return draw;
}

function roofline(canvas) {
  const { dram, peaks } = data.roofs;
  const nodes = data.nodes.filter((node) => node.macs && node.seconds);
  const speed = (node) => node.macs / node.seconds;
  const top = Math.max(...Object.values(peaks));
  const decades = (values) => {
    const logs = values.filter(Number.isFinite).map(Math.log10);
    return [Math.floor(Math.min(...logs)), Math.ceil(Math.max(...logs))];
  };
  const [x0, x1] = decades([...nodes.map((node) => node.macs / node.ddr_bytes), top / dram / 30, (3 * top) / dram]);
  const [y0, y1] = decades([...nodes.map(speed), top / 30, 1.5 * top]);
  let box;
  const x = (intensity) => box.left + (Math.min(Math.log10(intensity) - x0, x1 - x0) / (x1 - x0)) * (box.right - box.left);
  const y = (rate) => box.bottom - ((Math.log10(rate) - y0) / (y1 - y0)) * (box.bottom - box.top);
  const centre = (node) => [x(node.macs / node.ddr_bytes), y(speed(node))];
  const radius = (node) => 2.5 + 9 * Math.sqrt(node.seconds / nodes[0].seconds);

  function draw() {
    let pen;
    [pen, box] = begin(canvas);
    box.bottom -= AXIS_TITLE;
    label(pen, "MACs a byte of DRAM", (box.left + box.right) / 2, box.bottom + 14 + AXIS_TITLE, "center");
    let free = Infinity; // labels go from the right, and one that would touch its neighbour is left out
    for (let power = x1; power >= x0; power--) {
      rule(pen, x(10 ** power), box.top, 1, box.bottom - box.top);
      const text = short(10 ** power);
      const { width } = pen.measureText(text);
      const right = Math.min(x(10 ** power) + width / 2, canvas.clientWidth);
      if (right > free) continue;
      label(pen, text, right, box.bottom + 14, "right");
      free = right - width - 8;
    }
    for (let power = y0; power <= y1; power++) {
      rule(pen, box.left, y(10 ** power), box.right - box.left, 1);
      const rate = power >= 12 ? `${short(10 ** (power - 12))} T` : `${short(10 ** (power - 9))} G`;
      label(pen, `${rate}MAC/s`, box.left - 6, y(10 ** power), "right");
    }
    pen.strokeStyle = getComputedStyle(document.body).color;
    const foot = Math.max(10 ** x0, 10 ** y0 / dram);
    for (const [name, peak] of Object.entries(peaks)) {
      pen.beginPath();
      for (const at of [Math.min(foot, peak / dram), peak / dram, 10 ** x1]) pen.lineTo(x(at), y(Math.min(at * dram, peak)));
      pen.stroke();
      label(pen, `${name}, ${short(peak / 1e12)} TMAC/s`, box.right - 4, y(peak) - 9, "right");
    }
    label(pen, `DRAM, ${short(dram / 1e9)} GB/s`, x(top / dram / 20) - 14, y(top / 20) - 9, "right");
    pen.globalAlpha = 0.55;
    for (const node of nodes) {
      pen.fillStyle = colour(node.spill_bytes ? "spilled" : "activation");
      pen.beginPath();
      pen.arc(...centre(node), radius(node), 0, 2 * Math.PI);
      pen.fill();
    }
  }

  explainOnHover(canvas, (atX, atY) => {
    const distance = (node) => Math.hypot(centre(node)[0] - atX, centre(node)[1] - atY);
    const [node] = nodes.filter((each) => distance(each) <= Math.max(radius(each), REACH)).sort((a, b) => distance(a) - distance(b));
    return node && [
      node.node,
      `${formatTime(node.seconds * 1e9)} at ${short(speed(node) / 1e12)} TMAC/s`,
      `${formatSize(node.ddr_bytes)} to and from DRAM`,
    ];
  });
  return draw;
}

function makeSortable(table) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    heading.firstChild.addEventListener("click", () => {
      const numeric = heading.classList.contains("number");
      const before = heading.getAttribute("aria-sort");
      const falling = before ? before === "ascending" : numeric;
      const names = new Intl.Collator("en", { numeric: true });
      const compare = (a, b) => (numeric ? a.dataset.value - b.dataset.value : names.compare(a.textContent, b.textContent));
      const rows = [...table.tBodies[0].rows].sort((a, b) => (falling ? -1 : 1) * compare(a.cells[column], b.cells[column]));
      for (const row of rows) table.tBodies[0].append(row);
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", falling ? "descending" : "ascending");
    });
  });
}

for (const [id, plot] of [["map", memoryMap], ["roofline", roofline]]) {
  const canvas = document.getElementById(id);
  if (!canvas) continue;
  const draw = plot(canvas);
  draw();
  addEventListener("resize", () => draw());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw());
}
makeSortable(document.querySelector("#nodes table"));
