// Shows state.json, and reads it again every second. Names only ever become text nodes.
"use strict";

const INTERVAL_MS = 1000;
const LINKS_LISTED = 12;
const ROWS_LISTED = 1024;
const ROWS_IN_VIEW = 10;
const BAR_MIN = 0.1; // A shorter one looks like a speck.
const NODES_DRAWN = 2000;
const LABELS_IN_ROW = 24;
const UNAUTHORIZED = 401;

const chosen = { job: null, tree: 0 };
const orders = {}; // For each table that the reader has sorted, the column's heading.
let state = null;

const CAUSES = {
  idle: { label: "Idle", tone: "" },
  link_limit: { label: "Links are full", tone: "good" },
  latency: { label: "Latency", tone: "good" },
  processor: { label: "Processor", tone: "slow" },
  aggregator: { label: "Aggregator", tone: "slow" },
  slow_link: { label: "Slow link", tone: "slow" },
  loss: { label: "Loss", tone: "slow" },
  late_rank: { label: "Late rank", tone: "slow" },
  stall: { label: "Stalled", tone: "bad" },
};
const causeOf = (name) => CAUSES[name] ?? { label: name, tone: "" };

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
const share = (fraction) => percent(fraction, 1);
const known = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");
const delay = (seconds) => (seconds ? scaled(seconds * 1e6, 1000, ["µs", "ms", "s"]) : "–");

function duration(seconds) {
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.round(seconds / length)} ${unit}`;
}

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
    if (choice.job) readDetail().then(show);
  };
  return element;
}

function headingOf(id, { heading, value }) {
  if (!value) return heading;
  const element = html("button", { id: `${id}-${heading}`, "aria-pressed": orders[id] === heading }, heading);
  element.onclick = () => {
    orders[id] = orders[id] === heading ? null : heading;
    show();
  };
  return element;
}

// A column is a heading and a function of the row. One of numbers also has their format, and a click sorts by it.
// With a `scale`, each has a bar, which is full at that value or at the largest.
const text = (heading, content) => ({ heading, content });
const amount = (heading, value, content) => ({ heading, value, content });
const number = (heading, value, format = String, scale = 0) => ({ heading, value, scale, content: (row) => format(value(row)) });

// Rows that are `marked` come first if the table has to scroll.
function showTable(id, rows, columns, marked = () => false) {
  const order = columns.find((column) => column.heading === orders[id])?.value ?? (() => 0);
  const first = (row) => rows.length > ROWS_IN_VIEW && marked(row);
  const listed = rows.toSorted((a, b) => first(b) - first(a) || (order(b) || 0) - (order(a) || 0)).slice(0, ROWS_LISTED);
  const scales = columns.map(({ scale, value }) => scale && Math.max(scale, ...listed.map((row) => value(row) ?? 0)));
  const look = (column) => (column.value ? { class: "number" } : {});
  const cell = (row, column, i) => {
    const element = html("td", look(column), column.content(row));
    const part = scales[i] && column.value(row) / scales[i];
    if (part >= BAR_MIN) {
      element.classList.add("bar");
      element.style.setProperty("--share", part);
    }
    return element;
  };
  const head = html("tr", {}, ...columns.map((column) => html("th", look(column), headingOf(id, column))));
  const body = listed.map((row) => html("tr", marked(row) ? { class: "culprit" } : {}, ...columns.map((column, i) => cell(row, column, i))));
  const cut = html("caption", {}, `These are ${listed.length} of ${rows.length}. A click on a heading lists the largest.`);
  byId(id).replaceChildren(...(rows.length ? [head, ...body] : [html("tr", {}, html("td", {}, "None"))]));
  if (listed.length < rows.length) byId(id).prepend(cut);
}

function nameCause({ verdict }) {
  if (!verdict) return "–";
  const { label, tone } = causeOf(verdict.cause);
  const name = verdict.rank === null ? label : `${label}: ${verdict.cause === "late_rank" ? "" : "rank "}${verdict.rank}`;
  return html("span", { class: "cause", "data-tone": tone, title: printable(verdict.text) }, name);
}

function showJobs(job) {
  const ofContributed = (key) => (row) => row.counters[key] / row.counters.contributed_bytes;
  const part = known(share);
  const common = [
    text("Name", (row) => button(`job-${row.id}`, row.name, row === job, { job: row.id, tree: 0 })),
    text("Tenant", (row) => row.tenant || "–"),
    text("Verdict", nameCause),
  ];
  const resent = number("Lost and resent", ofContributed("resent_bytes"), part);

  showTable("jobs", state.jobs, [
    ...common,
    text("State", (row) => row.state + (row.why ? `: ${row.why}` : "")),
    number("Ranks", (row) => row.ranks),
    number("Weight", (row) => row.weight),
    number("Throughput", (row) => row.rate_bps, rate),
    number("Planned", (row) => row.planned_bps, rate),
    number("Offloaded", ofContributed("offloaded_bytes"), part),
    resent,
    number("Failovers", (row) => row.counters.failovers ?? 0),
  ]);
  showTable("ended", state.ended_jobs, [
    ...common,
    text("Outcome", (row) => row.outcome),
    number("Ranks", (row) => row.ranks),
    number("Ended", (row) => row.ended_seconds_ago, (seconds) => `${duration(seconds)} ago`),
    number("Ran for", (row) => row.ran_seconds, duration),
    number("Mean throughput", (row) => row.rate_bps, rate),
    resent,
  ]);
}

// The least scales of the bars and graphs, below which a value is of no interest.
const NOTABLE = { seconds: 0.01, loss: 0.02, rate: 1e6 };

function showJob(job) {
  byId("job").hidden = !job;
  if (!job) return;
  const { verdict, history: points } = job;
  const over = "outcome" in job;
  const old = !over && verdict?.age_seconds > 5 ? [html("small", {}, `${duration(verdict.age_seconds)} ago`)] : [];
  const end = points?.at(-1)?.seconds + (over ? 0 : verdict?.age_seconds ?? 0);
  const isCulprit = (row) => row.rank === verdict.rank;

  byId("job-title").replaceChildren(printable(job.name + (over ? " (ended)" : "")));
  fill(byId("verdict"), { "data-tone": causeOf(verdict?.cause).tone }, []).replaceChildren(
    printable(verdict?.text ?? (over ? "It gave no verdict." : "It has given no verdict yet.")),
    ...old,
  );
  showGraphs("job-graphs", { points, end, over }, [
    ["Throughput", "rate_bps", rate, NOTABLE.rate],
    ["The latest rank is late by", "late_seconds", delay, NOTABLE.seconds],
    ["Lost and resent", "resent", share, NOTABLE.loss],
  ]);
  const columns = [
    text("Rank", (row) => row.rank + (isCulprit(row) ? " · to blame" : "")),
    text("Host", (row) => row.host),
    number("Late by", (row) => row.late_seconds, delay, NOTABLE.seconds),
    number("Sends", (row) => row.rate_bps, rate),
    number("Link carries", (row) => row.capacity_bps, rate),
    number("Uplink loss", (row) => row.uplink_loss, share, NOTABLE.loss),
    number("Downlink loss", (row) => row.downlink_loss, share, NOTABLE.loss),
    number("Round trip", (row) => row.rtt_seconds, delay),
  ];
  byId("ranks").hidden = !job.rank_summaries.length;
  showTable("ranks", job.rank_summaries, columns, isCulprit);
}

function showCluster() {
  const links = [...(state.topology?.links ?? [])].sort((a, b) => fullness(b) - fullness(a));
  const quota = (used, limit, format) => format(used) + (limit === null ? "" : ` of ${format(limit)}`);
  const points = state.aggregators.length ? state.history : [];

  showGraphs("aggregator-graphs", { points, end: points?.at(-1)?.seconds }, [
    ["Folded by all", "folded_bps", rate, NOTABLE.rate],
    ["Processor of the busiest", "processor", (fraction) => `${Math.round(100 * fraction)}%`, 1],
  ]);
  showTable("aggregators", state.aggregators, [
    text("Address", (row) => row.address),
    text("Node", (row) => row.node ?? "–"),
    text("State", (row) => row.state),
    amount("Regions", (row) => row.regions_taken, (row) => ("regions" in row ? quota(row.regions_taken, row.regions, String) : "–")),
    number("Memory", (row) => row.memory_bytes, known(size)),
    number("Folding", (row) => row.folded_bps, rate),
    number("Processor", (row) => row.processor, known(share), 1),
    number("Lost and resent", (row) => row.resent_bytes / row.folded_bytes, known(share)),
  ]);
  showTable("links", links.slice(0, LINKS_LISTED), [
    text("Link", (row) => `${row.a} – ${row.b}`),
    text("Source", (row) => (row.measured ? "measured" : "modelled")),
    number("Full", fullness, share, 1),
    number("There", (row) => row.traffic_bps[0], rate),
    number("Back", (row) => row.traffic_bps[1], rate),
    number("Other traffic", (row) => row.other_bps, rate),
    number("Rate", (row) => row.rate_bps, rate),
  ]);
  showTable("tenants", state.tenants, [
    text("Name", (row) => row.name),
    amount("Memory", (row) => row.memory_bytes, (row) => quota(row.memory_bytes, row.memory_quota_bytes, size)),
    amount("Jobs on aggregators", (row) => row.jobs, (row) => quota(row.jobs, row.jobs_quota, String)),
    number("Weight", (row) => row.weight),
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
  const stars = job?.trees && !job.trees.length && job.aggregators.length;
  if (stars) return `${job.name} has no plan: it splits its data over ${job.aggregators.join(", ")} by measuring.`;
  if (!state.topology) return "The controller has no topology.";
  if (!drawn) return `The topology has more than ${NODES_DRAWN} nodes, so it is not drawn.`;
  const key = "Filled nodes aggregate. Links turn amber at 60% full, and red at 90%.";
  return job?.trees?.length ? `${key} Dashes show a tree of ${job.name}.` : key;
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

const jobsOf = (each) => [...each.jobs, ...each.ended_jobs];

function chosenJob() {
  const jobs = jobsOf(state);
  return jobs.find((each) => each.id === chosen.job) ?? jobs[0];
}

function show() {
  const job = chosenJob();
  const focused = document.activeElement?.id;

  byId("summary").textContent = `${plural(state.jobs.length, "job")}, ${plural(state.aggregators.length, "aggregator")}`;
  showJobs(job);
  showJob(job);
  showCluster();
  showMap(job);
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

async function read(path) {
  // The page's own address may hold the password, and fetch() refuses such an address.
  const address = new URL(path, location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(10 * INTERVAL_MS) }).catch(() => null);
  return { answer: await response?.json().catch(() => null), refused: response?.status === UNAUTHORIZED };
}

// Adds its history, and all of its ranks, to the chosen job.
async function readDetail() {
  const job = chosenJob();
  if (!job) return;
  const { answer } = await read(`state.json?job=${job.id}`);
  if (answer) Object.assign(job, jobsOf(answer).find((each) => each.id === job.id));
}

async function refresh() {
  const { answer, refused } = await read("state.json");

  if (answer) {
    state = answer;
    await readDetail();
  }
  // Each further try would have the browser ask for the password again.
  if (!refused) setTimeout(refresh, INTERVAL_MS);
  document.body.classList.toggle("stale", !answer);
  if (answer) {
    show();
  } else if (refused) {
    byId("summary").textContent = "The controller no longer accepts this token. Reload the page to give another.";
  } else {
    byId("summary").textContent = "The controller does not answer. Running jobs go on without it.";
  }
}

refresh();
