// Graphs over time. They use the helpers of page.js.
"use strict";

const GRAPH = { width: 370, height: 120, left: 68, top: 8, bottom: 96 };
const SPAN_MIN_SECONDS = 10;

// The next of 1, 2, 4, 6, 8, 10, 20 and so on, so that half of it is round too.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value * 0.999);
}

function drawAxes(y, top, format, [first, last]) {
  const level = (value) => [
    svg("line", { class: "grid", x1: GRAPH.left, x2: GRAPH.width, y1: y(value), y2: y(value) }),
    svg("text", { class: "end", x: GRAPH.left - 6, y: y(value) + 4 }, value ? format(value) : "0"),
  ];
  return [
    ...[0, top / 2, top].flatMap(level),
    svg("text", { x: GRAPH.left, y: GRAPH.height - 3 }, first),
    svg("text", { class: "end", x: GRAPH.width, y: GRAPH.height - 3 }, last),
  ];
}

// A band under the graph has the colour of each spell's verdict.
function drawSpells(points, begin, x) {
  const ends = points.filter((point, i) => point.cause && point.cause !== points[i + 1]?.cause);
  return ends.map((end, i) => {
    const from = x(ends[i - 1]?.seconds ?? begin);
    const { label, tone } = causeOf(end.cause);
    const box = { x: from, y: GRAPH.bottom + 3, width: x(end.seconds) - from, height: 4 };
    return svg("rect", { ...box, class: "spell", "data-tone": tone }, svg("title", {}, label));
  });
}

// A point holds for the time since the one before it. The axis ends at `end`, which is now unless the history is `over`.
// It reaches up to `least` even if no value does, so that noise looks small.
function drawGraph({ points, end, over }, [title, key, format, least]) {
  const begin = Math.max(points[0].seconds - 1, 0);
  const span = Math.max(end - begin, SPAN_MIN_SECONDS);
  const top = roundUp(Math.max(least, ...points.map((point) => point[key])));
  const x = (seconds) => GRAPH.width - ((end - seconds) / span) * (GRAPH.width - GRAPH.left);
  const y = (value) => GRAPH.bottom - (value / top) * (GRAPH.bottom - GRAPH.top);
  const start = `M${x(begin)},${y(points[0][key])}`;
  const steps = points.map((point) => `V${y(point[key])}H${x(point.seconds)}`).join("");
  const times = over ? [`${duration(span)} before`, "its end"] : [`${duration(span)} ago`, "now"];
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${GRAPH.width} ${GRAPH.height}`, role: "img", "aria-label": title },
    ...drawAxes(y, top, format, times),
    svg("path", { class: "area", d: `${start}${steps}V${y(0)}H${x(begin)}Z` }),
    svg("path", { class: "curve", d: start + steps }),
    ...drawSpells(points, begin, x),
  );
  const latest = html("strong", {}, over ? "" : format(points.at(-1)[key]));
  return html("figure", {}, html("figcaption", {}, title, latest), picture);
}

// A graph is a title, the key of its values, their format, and the least top of its axis.
function showGraphs(id, history, graphs) {
  byId(id).replaceChildren(...(history.points?.length ? graphs.map((graph) => drawGraph(history, graph)) : []));
}
