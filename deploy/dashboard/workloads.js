// The blocked and the largest workloads of a quota's namespace. They have no watch, so this polls.

/** @import {List, Quota, QuotaStatus, Workload} from "./types.js" */
import { ApiError, collection, explain, list, sleep } from "./api.js";
import { byId, count, make, section, setChildren, table } from "./dom.js";
import { listAmounts, lookUp, parse, resourceOf, round } from "./quantity.js";

const LARGEST = 10;
const MOST_BLOCKED = 20;
const PAGE = 500;
const NAMED_CLUSTERS = 3;
const SHORTEST_REST_MS = 1000;
/** Rests are this many times as long as a reading, so that a huge namespace is read seldom. */
const REST_FACTOR = 10;
/** Workloads can trade usage and leave the quota as it was. */
const UNCHANGED_REST_MS = 15_000;

export class Workloads {
  #element = byId("workloads", HTMLElement);
  #stopped = new AbortController();
  #changed = new AbortController();
  #quota;

  /** @param {Quota} quota */
  constructor(quota) {
    this.#quota = quota;
    setChildren(this.#element, [make("p", "quiet", "Reading workloads…")]);
    void this.#poll();
  }

  /** @param {Quota} quota */
  update(quota) {
    this.#quota = quota;
    this.#changed.abort();
  }

  stop() {
    this.#stopped.abort();
    this.#changed.abort();
    this.#element.replaceChildren();
  }

  async #poll() {
    const { signal } = this.#stopped;
    while (!signal.aborted) {
      this.#changed = new AbortController();
      const start = performance.now();
      if (!document.hidden) {
        const sections = await read(this.#quota, signal).catch((error) => {
          if (!(error instanceof ApiError && error.code === 403)) this.#changed.abort();
          return [make("p", "quiet", `Workloads can't be shown. ${explain(error)}`)];
        });
        if (signal.aborted) return;
        setChildren(this.#element, sections);
      }
      await sleep(Math.max(SHORTEST_REST_MS, REST_FACTOR * (performance.now() - start)), signal);
      await sleep(UNCHANGED_REST_MS, this.#changed.signal);
    }
  }
}

/**
 * @param {Quota} quota
 * @param {AbortSignal} signal
 */
async function read({ metadata, status }, signal) {
  const path = collection("workloadusages", metadata.namespace);
  /** @type {List<Workload>} */
  const blocked = await list(path, { fieldSelector: "status.state=Blocked", limit: `${MOST_BLOCKED}` }, signal);

  // The server lists by name, so the largest may be on any page.
  /** @type {{workload: Workload, share: number}[]} */
  let largest = [];
  let token = "";
  do {
    /** @type {List<Workload>} */
    const page = await list(path, { limit: `${PAGE}`, ...(token && { continue: token }) }, signal);
    const shares = page.items.map((workload) => ({ workload, share: shareOf(workload, status) }));
    largest = [...largest, ...shares.filter(({ share }) => share > 0)].sort((a, b) => b.share - a.share).slice(0, LARGEST);
    token = page.metadata.continue ?? "";
  } while (token);

  const ranked = largest.map(({ workload }) => workload);
  return [...(blocked.items.length ? [blockedSection(blocked, status)] : []), largestSection(ranked, status)];
}

/**
 * The greatest share that it takes of any one limit.
 * @param {Workload} workload
 * @param {QuotaStatus} status
 */
function shareOf(workload, status) {
  const shares = Object.keys(status.used).map((key) => {
    const used = parse(lookUp(workload.status.used, resourceOf(key)));
    return used && used / Math.max(parse(status.hard[key]), Number.EPSILON);
  });
  return Math.max(0, ...shares);
}

/**
 * @param {List<Workload>} blocked
 * @param {QuotaStatus} status
 */
function blockedSection({ items, metadata }, status) {
  const entries = items.map(({ status: { workload, pending, shortBy } }) =>
    make(
      "li",
      "",
      make("b", "", workload.name),
      make("span", "quiet", ` ${workload.kind}`),
      make("p", "verdict", shortBy ? `Short by ${listAmounts(shortBy)}` : "Would fit now; waits for Karmada's scheduler"),
      pending ? make("p", "quiet", `Asks for ${listAmounts(pending)}`) : "",
    ),
  );
  const heading = metadata.continue ? `Blocked, first ${items.length} of ${count(status.blocked, "workload")}` : "Blocked";
  return section("blocked", heading, make("ul", "", ...entries));
}

/**
 * @param {Workload[]} workloads
 * @param {QuotaStatus} status
 */
function largestSection(workloads, status) {
  const keys = Object.keys(status.used);
  const rows = workloads.map(({ status: { workload, used, clusters } }) => {
    const places = clusters.slice(0, NAMED_CLUSTERS).map((cluster) => cluster.name);
    if (clusters.length > NAMED_CLUSTERS) places.push(`+${clusters.length - NAMED_CLUSTERS} more`);
    return [
      make("span", "", workload.name, make("small", "quiet", `${workload.kind} on ${places.join(", ")}`)),
      ...keys.map((key) => round(key, lookUp(used, resourceOf(key)) ?? "0")),
    ];
  });
  const content = rows.length ? table(["Workload", ...keys], rows) : make("p", "quiet", "No workload uses this quota.");
  return section("largest", "Largest workloads", content);
}
