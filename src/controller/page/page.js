// Shows state.json, and reads it again every second. Names only ever become text nodes.
"use strict";

const INTERVAL_MS = 1000;
const LINKS_LISTED = 12;
const NODES_DRAWN = 2000;
const LABELS_IN_ROW = 24;
const UNAUTHORIZED = 401;

const chosen = { job: null, tree: 0 };
let state = null;

const byId = (id) => document.getElementById(id);
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const percent = (part, whole) => (whole > 0 ? `${((100 * part) / whole).toFixed(1)}%` : "–");

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  return `${Number(value.toPrecision(3))} ${units[unit]}`;
}

const rate = (bits) => (bits ? scaled(bits, 1000, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"]) : "–");
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const fullness = (link) => Math.max(...link.traffic_bps) / link.rate_bps;

// Control characters are invisible, or reorder the text around them. src/base/utf8.c has the same set.
const CONTROLS = /[\u0000-\u001f\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g;
const printable = (child) => (typeof child === "string" ? child.replace(CONTROLS, "?") : child);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.map(printable));
  return element;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("map").namespaceURI, tag), attributes, children);

function button(id, label, pressed, choice) {
  const element = html("button", { id, "aria-pressed": pressed }, label);
  element.onclick = () => {
    Object.assign(chosen, choice);
    show();
  };
  return element;
}

// A column is a heading, a function of the row, and whether it is a number.
function showTable(id, rows, columns) {
  const cell = (tag, [, , numeric], content) => html(tag, numeric ? { class: "number" } : {}, content);
  const head = html("tr", {}, ...columns.map((column) => cell("th", column, column[0])));
  const body = rows.map((row) => html("tr", {}, ...columns.map((column) => cell("td", column, column[1](row)))));
  byId(id).replaceChildren(...(rows.length ? [head, ...body] : [html("tr", {}, html("td", {}, "None"))]));
}

function showTables(job) {
  const links = [...(state.topology?.links ?? [])].sort((a, b) => fullness(b) - fullness(a));
  const quota = (used, limit, format) => format(used) + (limit === null ? "" : ` of ${format(limit)}`);

  showTable("jobs", state.jobs, [
    ["Name", (row) => button(`job-${row.id}`, row.name, row === job, { job: row.id, tree: 0 })],
    ["Tenant", (row) => row.tenant || "–"],
    ["State", (row) => row.state + (row.why ? `: ${row.why}` : "")],
    ["Ranks", (row) => row.ranks, true],
    ["Weight", (row) => row.weight, true],
    ["Throughput", (row) => rate(row.rate_bps), true],
    ["Planned", (row) => rate(row.planned_bps), true],
    ["Offloaded", (row) => percent(row.counters.offloaded_bytes, row.counters.contributed_bytes), true],
    ["Lost and resent", (row) => percent(row.counters.resent_bytes, row.counters.contributed_bytes), true],
    ["Failovers", (row) => row.counters.failovers ?? 0, true],
  ]);
  showTable("aggregators", state.aggregators, [
    ["Address", (row) => row.address],
    ["Node", (row) => row.node ?? "–"],
    ["State", (row) => row.state],
    ["Regions", (row) => ("regions" in row ? quota(row.regions_taken, row.regions, String) : "–"), true],
    ["Folding", (row) => rate(row.folded_bps), true],
    ["Lost and resent", (row) => percent(row.resent_bytes, row.folded_bytes), true],
  ]);
  showTable("links", links.slice(0, LINKS_LISTED), [
    ["Link", (row) => `${row.a} – ${row.b}`],
    ["Source", (row) => (row.measured ? "measured" : "modelled")],
    ["Full", (row) => percent(fullness(row), 1), true],
    ["There", (row) => rate(row.traffic_bps[0]), true],
    ["Back", (row) => rate(row.traffic_bps[1]), true],
    ["Other traffic", (row) => rate(row.other_bps), true],
    ["Rate", (row) => rate(row.rate_bps), true],
  ]);
  showTable("tenants", state.tenants, [
    ["Name", (row) => row.name],
    ["Memory", (row) => quota(row.memory_bytes, row.memory_quota_bytes, size), true],
    ["Jobs on aggregators", (row) => quota(row.jobs, row.jobs_quota, String), true],
    ["Weight", (row) => row.weight, true],
  ]);
}

// A row for each tier, with the hosts at the bottom. Each node stands near its neighbours above.
function layOut({ nodes, links }) {
  const tiers = [...new Set(nodes.map((node) => node.tier))].sort((a, b) => b - a);
  const rows = tiers.map((tier) => nodes.filter((node) => node.tier === tier));
  const neighbours = new Map(nodes.map((node) => [node.name, []]));
  const width = Math.max(900, 12 * Math.max(...rows.map((row) => row.length)));
  const places = new Map();

  for (const { a, b } of links) {
    neighbours.get(a).push(b);
    neighbours.get(b).push(a);
  }
  rows.forEach((row, level) => {
    const pull = new Map();
    for (const node of row) {
      const above = neighbours.get(node.name).filter((name) => places.has(name));
      pull.set(node, above.reduce((sum, name) => sum + places.get(name).x, 0) / (above.length || 1));
    }
    row.sort((a, b) => pull.get(a) - pull.get(b));
    row.forEach((node, i) => {
      const labelled = row.length <= LABELS_IN_ROW;
      places.set(node.name, { x: (width * (i + 0.5)) / row.length, y: 30 + 110 * level, labelled });
    });
  });
  return { places, width, height: 110 * rows.length - 45 };
}

function drawLink(link, places) {
  const [a, b, full] = [places.get(link.a), places.get(link.b), fullness(link)];
  const look = full > 0.9 ? "full" : full > 0.6 ? "busy" : full > 0.01 ? "used" : "";
  const ends = { x1: a.x, y1: a.y, x2: b.x, y2: b.y };
  const title = svg("title", {}, `${link.a} – ${link.b}: ${percent(full, 1)} of ${rate(link.rate_bps)}`);
  return svg("line", { ...ends, class: `link ${look}`, "stroke-width": 1 + 3 * Math.min(full, 1) }, title);
}

// It bends, so that it stands out from a link between the same two nodes.
function drawEdge(from, to) {
  const bend = [(from.x + to.x) / 2 + (to.y - from.y) / 6, (from.y + to.y) / 2 - Math.abs(to.x - from.x) / 12];
  return svg("path", { class: "edge", d: `M${from.x},${from.y} Q${bend} ${to.x},${to.y}` });
}

function drawNode(node, { x, y, labelled }, tree) {
  const daemon = state.aggregators.find((aggregator) => aggregator.node === node.name);
  const standing = daemon?.state ?? (node.agg ? "missing" : "");
  const look = { class: `node ${standing} ${tree?.root === node.name ? "root" : ""}` };
  const title = svg("title", {}, node.name + (standing && `: aggregator ${standing}`));
  const shape =
    node.role === "switch"
      ? svg("rect", { ...look, x: x - 7, y: y - 7, width: 14, height: 14, rx: 2 }, title)
      : svg("circle", { ...look, cx: x, cy: y, r: 5 }, title);
  return labelled ? [shape, svg("text", { x, y: y + (node.tier ? -13 : 20) }, node.name)] : [shape];
}

function describeMap(job, drawn) {
  if (!("topology" in state)) return "Only the operator's token shows the network.";
  const stars = job && !job.trees.length && job.aggregators.length;
  if (stars) return `${job.name} has no plan: it splits its data over ${job.aggregators.join(", ")} by measuring.`;
  if (!state.topology) return "The controller has no topology.";
  if (!drawn) return `The topology has more than ${NODES_DRAWN} nodes, so it is not drawn.`;
  const key = "Filled nodes aggregate. Links turn amber at 60% full, and red at 90%.";
  return job?.trees.length ? `${key} Dashes show a tree of ${job.name}.` : key;
}

function showMap(job) {
  const drawn = state.topology && state.topology.nodes.length <= NODES_DRAWN;
  const trees = job?.trees ?? [];
  const tree = trees[chosen.tree] ?? trees[0];
  const { places, width, height } = drawn ? layOut(state.topology) : { width: 0, height: 0 };
  const label = (each) => `${each.root} ${percent(each.share, 1)}`;

  byId("map-note").textContent = printable(describeMap(job, drawn));
  byId("trees").replaceChildren(...trees.map((each, i) => button(`tree-${i}`, label(each), each === tree, { tree: i })));
  fill(byId("map"), { width, height }, []).replaceChildren();
  if (!drawn) return;
  const edges = Object.entries(tree?.parents ?? {});
  byId("map").append(
    ...state.topology.links.map((link) => drawLink(link, places)),
    ...edges.map(([child, parent]) => drawEdge(places.get(child), places.get(parent))),
    ...state.topology.nodes.flatMap((node) => drawNode(node, places.get(node.name), tree)),
  );
}

function show() {
  const job = state.jobs.find((each) => each.id === chosen.job) ?? state.jobs[0];
  const focused = document.activeElement?.id;

  byId("summary").textContent = `${plural(state.jobs.length, "job")}, ${plural(state.aggregators.length, "aggregator")}`;
  showTables(job);
  showMap(job);
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

async function refresh() {
  // The page's own address may hold the password, and fetch() refuses such an address.
  const address = new URL("state.json", location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(10 * INTERVAL_MS) }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  const refused = response?.status === UNAUTHORIZED;

  // Each further try would have the browser ask for the password again.
  if (!refused) setTimeout(refresh, INTERVAL_MS);
  document.body.classList.toggle("stale", !answer);
  if (answer) {
    state = answer;
    show();
  } else if (refused) {
    byId("summary").textContent = "The controller no longer accepts this token. Reload the page to give another.";
  } else {
    byId("summary").textContent = "The controller does not answer. Running jobs go on without it.";
  }
}

refresh();
