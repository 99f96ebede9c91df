"use strict";
const COLOURS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf"];
const WIDTH = 580, HEIGHT = 340, LEFT = 58, RIGHT = 14, TOP = 10, BOTTOM = 42;
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
const shown = (value) => (value && Math.abs(value) < 1e-3 ? value.toExponential(1) : short.format(value));

function add(parent, tag, attributes, text) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text ?? "";
  return parent.appendChild(node);
}

function ticks(low, high) {
  const rough = (high - low) / 6, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step || 0);
}

function span(values) {
  const present = values.filter((value) => value !== null);
  return [present.reduce((a, b) => Math.min(a, b), Infinity), present.reduce((a, b) => Math.max(a, b), -Infinity)];
}

function draw(svg, curves, baselines) {
  svg.replaceChildren();
  svg.setAttribute("viewBox", `0 0 ${WIDTH} ${HEIGHT}`);
  if (!curves.length) return add(svg, "text", { x: WIDTH / 2, y: HEIGHT / 2, "text-anchor": "middle" }, "Nothing to show");
  const end = span(curves.flatMap(({ rows }) => rows[0]))[1] || 1;
  const [least, most] = span([...curves.flatMap(({ rows }) => rows.slice(1, 4).flat()), ...baselines.map(([, y]) => y)]);
  const margin = 0.05 * (most - least || Math.abs(most) || 1), low = least - margin, high = most + margin;
  const x = (value) => LEFT + ((WIDTH - LEFT - RIGHT) * value) / end;
  const y = (value) => TOP + ((HEIGHT - TOP - BOTTOM) * (high - value)) / (high - low);
  const across = (value, style) => add(svg, "line", { x1: x(0), x2: x(end), y1: y(value), y2: y(value), ...style });

  for (const value of ticks(low, high)) {
    across(value, { stroke: "#8883" });
    add(svg, "text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, shown(value));
  }
  for (const value of ticks(0, end)) add(svg, "text", { x: x(value), y: y(low) + 16, "text-anchor": "middle" }, shown(value));
  add(svg, "text", { x: x(end / 2), y: HEIGHT - 6, "text-anchor": "middle" }, svg.dataset.axis);
  for (const [name, value] of baselines) {
    across(value, { stroke: "currentColor", "stroke-dasharray": "2 4" });
    add(svg, "text", { x: x(end), y: y(value) - 4, "text-anchor": "end" }, `${name}: ${shown(value)}`);
  }
  for (const { rows, colour, label } of [...curves].reverse()) {
    const [places, means, lows = [], highs = [], counts = places.map(() => 1), ended = []] = rows;
    const points = (values, keep = () => true) =>
      values.flatMap((value, index) => (value !== null && keep(index) ? `${x(places[index])},${y(value)}` : []));
    const line = { fill: "none", stroke: colour, "stroke-width": 2, "stroke-linejoin": "round" };
    add(svg, "polygon", { points: [...points(lows), ...points(highs).reverse()].join(" "), fill: colour, opacity: 0.18 });
    add(svg, "polyline", { points: points(means).join(" "), ...line, "stroke-dasharray": "4 4" });
    add(svg, "polyline", { points: points(means, (index) => !ended[index]).join(" "), ...line });
    means.forEach((mean, index) => {
      if (means.length === 1 && Number.isFinite(lows[0])) {
        add(svg, "line", { x1: x(places[0]), x2: x(places[0]), y1: y(lows[0]), y2: y(highs[0]), ...line, opacity: 0.4 });
      }
      const dot = add(svg, "circle", { cx: x(places[index]), cy: y(mean), r: 4, fill: colour, opacity: +(means.length < 3) });
      add(dot, "title", {}, `${label}\n${shown(mean)} at ${shown(places[index])} ${svg.dataset.axis}, runs: ${counts[index]}`);
    });
  }
}

const data = JSON.parse(document.getElementById("data").textContent);
document.querySelectorAll("section").forEach((section, number) => {
  const { labels, curves, baselines, returns } = data[number];
  const metric = section.querySelector("select"), boxes = [...section.querySelectorAll("input")];
  const colours = labels.map((_, index) => COLOURS[index % COLOURS.length]);
  boxes.forEach((box, index) => (box.style.accentColor = colours[index]));
  const refresh = () => {
    for (const svg of section.querySelectorAll("svg")) {
      const all = (curves[metric.value]?.[svg.dataset.axis] ?? []).map((rows, index) => ({ rows, colour: colours[index], label: labels[index] }));
      draw(svg, all.filter(({ rows }, index) => rows && boxes[index].checked), returns.includes(metric.value) ? baselines : []);
    }
  };
  section.addEventListener("change", refresh);
  refresh();
});
