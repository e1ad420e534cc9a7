// @ts-check
// Whatever the server says becomes a text node, and never markup.

/** @typedef {{ key: string, error: string | null, failures: number, willRetry: boolean, hotLoop: string | null }} Trouble */
/** @typedef {{ count: number, keys: Trouble[] }} Troubles */
/** @typedef {{ time: number, depth: number, passes: number, longestWaitSeconds: number, longestPassSeconds: number }} Sample */
/**
 * @typedef {{ name: string, runsOn: string, isActing: boolean, workers: number, keys: number, depth: number, delayed: number,
 *   passes: number, errors: number, inFlight: { key: string, seconds: number }[], failing: Troubles, hot: Troubles,
 *   recentKeys: string[], samples: Sample[] }} Controller
 * @typedef {{ resource: string, scope: string, state: string, failure: string | null, failingSeconds: number, objects: number,
 *   bytes: number, undecodable: { count: number, keys: string[] }, waitingEvents: number, lagSeconds: number }} Informer
 * @typedef {{ lease: string, leader: string | null, isLeading: boolean,
 *   shards: { count: number, held: number[], replicas: number } | null }} Election
 * @typedef {{ name: string, phase: string, isDryRun: boolean, election: Election | null, informers: Informer[],
 *   controllers: Controller[] }} Overview
 * @typedef {{ listed: { step: string, outcome: string }[], unlisted: number }} Notes
 * @typedef {{ ended: number, waitedSeconds: number, seconds: number, wokenBy: string[], outcome: string, error: string | null,
 *   reads: Notes, writes: Notes }} Run
 * @typedef {{ key: string, inFlightSeconds: number | null, runs: Run[] }} History
 * @typedef {Node | string | false | null} Child
 */

const REFRESH_MS = 1000;
const CHART_MS = 300_000;
const RECENT_KEYS = 8;
/** @type {Record<string, string>} */
const TONES = { live: "good", succeeded: "good", requeued: "good", syncing: "warn", conflicted: "warn", parked: "warn", cancelled: "warn" };

/** @type {(id: string) => HTMLInputElement} */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {(tagAndClasses: string, ...children: Child[]) => HTMLElement} */
function element(tagAndClasses, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.filter((child) => child !== false && child !== null));
  return made;
}

/** Leaves what has not changed, or holds the user's selection. @type {(id: string, children: HTMLElement[]) => void} */
function show(id, children) {
  const [parent, selection] = [byId(id), getSelection()];
  if (selection?.type === "Range" && parent.contains(selection.anchorNode)) return;
  const focused = document.activeElement?.getAttribute("href");
  if (children.length !== parent.children.length) parent.replaceChildren(...children);
  children.forEach((child, place) => child.isEqualNode(parent.children[place]) || parent.children[place].replaceWith(child));
  if (focused && document.activeElement === document.body) {
    [...parent.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
  }
}

/** @type {(value: number) => string} */
const count = (value) => value.toLocaleString("en");

/** @type {(seconds: number) => string} */
const duration = (seconds) => (seconds >= 1 ? `${seconds.toFixed(1)} s` : `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`);

/** @type {(bytes: number) => string} */
const size = (bytes) => (bytes >= 1 << 20 ? `${(bytes / (1 << 20)).toFixed(1)} MiB` : `${(bytes / 1024).toFixed(1)} KiB`);

/** @type {(word: string) => HTMLElement} */
const badge = (word) => element(`span.badge.${TONES[word] ?? "bad"}`, word.replace("timedOut", "timed out"));

/** @type {(controller: string, key: string) => HTMLElement} */
const keyLink = (controller, key) => Object.assign(element("a", key), { href: `#${new URLSearchParams({ controller, key })}` });

/** @type {(title: string, samples: Sample[], read: (sample: Sample) => number, format: (value: number) => string) => HTMLElement} */
function chart(title, samples, read, format) {
  const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  const peak = Math.max(0, ...samples.map(read));
  const [first, last] = [samples[0]?.time ?? 0, samples.at(-1)?.time ?? 0];
  const span = Math.min(CHART_MS, Math.max(last - first, 1));
  const points = samples.map((sample) => `${100 - ((last - sample.time) / span) * 100},${100 - (read(sample) / (peak || 1)) * 95}`);
  line.setAttribute("points", points.join(" "));
  svg.setAttribute("viewBox", "0 0 100 100");
  svg.setAttribute("preserveAspectRatio", "none");
  svg.append(line);
  return element("figure", svg, element("figcaption", `${title}: at most ${format(peak)} in the last ${Math.round(span / 1000)} s`));
}

/** @type {(controller: string, title: string, troubles: Troubles, explain: (trouble: Trouble) => Child[]) => Child} */
function troubleTable(controller, title, troubles, explain) {
  const rows = troubles.keys.map((it) => element("tr", element("td", keyLink(controller, it.key)), element("td", ...explain(it))));
  const cut = troubles.count > rows.length ? `, the first ${rows.length} shown` : "";
  return rows.length > 0 && element("section", element("h4.bad", `${title} (${count(troubles.count)}${cut})`), element("table", ...rows));
}

/** @type {(controller: Controller) => HTMLElement} */
function controllerCard(controller) {
  const { name, samples, inFlight } = controller;
  const figures = [
    `${count(controller.keys)} keys`,
    `${count(controller.depth)} queued`,
    `${count(controller.delayed)} delayed`,
    `${inFlight.length} of ${controller.workers} workers busy`,
    `${count(controller.passes)} passes`,
    `${count(controller.errors)} failed`,
  ];
  const recent = controller.recentKeys.slice(0, RECENT_KEYS).map((key) => keyLink(name, key));
  const running = inFlight.slice(0, RECENT_KEYS).map((it) => element("span", keyLink(name, it.key), ` ${duration(it.seconds)}`));
  return element(
    "article.card",
    element(
      "div.row",
      element("h3", name),
      element(`span.badge.${controller.isActing ? "good" : "faint"}`, controller.isActing ? "acting" : "standing by"),
      element("span.faint", `runs on: ${controller.runsOn}`),
    ),
    element("div", figures.join(" · ")),
    element(
      "div.charts",
      chart("Depth", samples, (sample) => sample.depth, count),
      chart("Wait", samples, (sample) => sample.longestWaitSeconds, duration),
      chart("Pass", samples, (sample) => sample.longestPassSeconds, duration),
    ),
    troubleTable(name, "Failing", controller.failing, (it) => [
      it.error,
      element("div.faint", `${count(it.failures)} in a row; ${it.willRetry ? "will be retried" : "waits for a change"}`),
    ]),
    troubleTable(name, "In a hot loop", controller.hot, (it) => [it.hotLoop]),
    running.length > 0 && element("section", element("h4", "In flight"), element("div.row", ...running)),
    recent.length > 0 && element("section", element("h4", "Ran last"), element("div.row", ...recent)),
  );
}

/** @type {(informer: Informer) => HTMLElement} */
function informerRow({ resource, scope, state, failure, failingSeconds, objects, bytes, undecodable, waitingEvents, lagSeconds }) {
  return element(
    "tr",
    element("td", resource, element("div.faint", scope)),
    element(
      "td",
      badge(state),
      failure && element("div.bad", `For ${duration(failingSeconds)}: ${failure}`),
      undecodable.count > 0 && element("div.warn", `${count(undecodable.count)} undecodable: ${undecodable.keys.join(", ")}`),
    ),
    element("td.number", count(objects)),
    element("td.number", size(bytes)),
    element("td.number", waitingEvents > 0 ? `${count(waitingEvents)} events, ${duration(lagSeconds)}` : "none"),
  );
}

/** @type {(run: Run) => HTMLElement} */
function runCard(run) {
  /** @type {(notes: Notes) => Child[]} */
  const steps = ({ listed, unlisted }) => [
    ...listed.map((note) => element("div", note.step, element("span.faint", ` → ${note.outcome}`))),
    unlisted > 0 && element("div.faint", `and ${count(unlisted)} more`),
    listed.length === 0 && element("div.faint", "nothing"),
  ];
  /** @type {(term: string, children: Child[]) => HTMLElement[]} */
  const entry = (term, children) => [element("dt", term), element("dd", ...children)];
  const timing = `took ${duration(run.seconds)}, after ${duration(run.waitedSeconds)} in the queue`;
  return element(
    "article.card",
    element("div.row", badge(run.outcome), element("b", new Date(run.ended).toLocaleTimeString()), element("span.faint", timing)),
    element(
      "dl",
      ...(run.error ? entry("Error", [element("span.bad", run.error)]) : []),
      ...entry("Woken by", run.wokenBy.map((cause) => element("div", cause))),
      ...entry("Read", steps(run.reads)),
      ...entry("Wrote", steps(run.writes)),
    ),
  );
}

/** @type {(overview: Overview) => string} */
function standing({ phase, isDryRun, election }) {
  const parts = [phase, isDryRun && "dry run"];
  if (election) {
    const { lease, leader, isLeading, shards } = election;
    parts.push(`Lease ${lease} is held by ${isLeading ? "this replica" : (leader ?? "no one")}`);
    parts.push(!!shards && `${shards.held.length} of ${shards.count} shards here, among ${shards.replicas} replicas`);
  }
  return parts.filter(Boolean).join(" · ");
}

/** @type {(overview: Overview) => void} */
function showOverview(overview) {
  byId("name").textContent = overview.name;
  document.title = `${overview.name} inspector`;
  byId("standing").textContent = standing(overview);
  show("controller", overview.controllers.map(({ name }) => new Option(name, name)));
  show("controllers", overview.controllers.map(controllerCard));
  const heads = ["Resource", "State", "Objects", "Size", "Subscriber lag"].map((head) => element("th", head));
  show("informers", [element("table", element("tr", ...heads), ...overview.informers.map(informerRow))]);
}

/** @type {(history: History) => void} */
function showHistory({ key, inFlightSeconds, runs }) {
  const notes = [
    inFlightSeconds !== null && `A pass has been in flight for ${duration(inFlightSeconds)}.`,
    runs.length > 0 ? `The last runs of ${key}, newest first.` : `This replica remembers no run of ${key}.`,
  ];
  show("runs", [element("p.faint", notes.filter(Boolean).join(" ")), ...runs.map(runCard)]);
}

/** @type {(path: string) => Promise<any>} */
async function load(path) {
  const response = await fetch(path, { cache: "no-store", signal: AbortSignal.timeout(10_000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @type {() => URLSearchParams} */
const chosen = () => new URLSearchParams(location.hash.slice(1));

/** @type {() => Promise<void>} */
async function refresh() {
  const choice = chosen();
  try {
    showOverview(await load("inspector.json"));
    const history = choice.has("key") ? await load(`inspector/key.json?${choice}`) : null;
    if (history && `${choice}` === `${chosen()}`) showHistory(history);
    if (!history) show("runs", [element("p.faint", "Choose a key to see its last runs.")]);
    byId("trouble").hidden = true;
  } catch (error) {
    Object.assign(byId("trouble"), { hidden: false, textContent: `What is shown may be out of date. ${error}` });
  }
}

/** @type {() => Promise<void>} */
async function followChoice() {
  byId("key").value = chosen().get("key") ?? "";
  await refresh();
  byId("controller").value = chosen().get("controller") ?? byId("controller").value;
}

byId("choice").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = `${new URLSearchParams({ controller: byId("controller").value, key: byId("key").value.trim() })}`;
});
addEventListener("hashchange", () => {
  byId("choice").scrollIntoView({ block: "nearest" });
  followChoice();
});
await followChoice();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  if (!byId("paused").checked && !document.hidden) await refresh();
}
