// Keeps a copy of the quotas current, by list and watch.

/** @import {List, Quota} from "./types.js" */
import { ApiError, collection, explain, list, sleep, watch } from "./api.js";

const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 5000;
/** A watch that lasts this long ends a run of failures. */
const HEALTHY_MS = 5000;
/** A watch that can't resume still opens, and says so a moment later. */
const SETTLE_MS = 300;
/** The server has forgotten that resourceVersion, or has never reached it. */
const MUST_LIST = [410, 504];

/**
 * @typedef {object} Listener
 * @property {(quotas: Quota[]) => void} listed
 * @property {(quota: Quota) => void} applied
 * @property {(quota: Quota) => void} deleted
 * @property {() => void} live
 * @property {(reason: string) => void} broken It keeps trying.
 * @property {() => void} forbidden It has given up.
 */

/**
 * @param {string} namespace Empty for all.
 * @param {AbortSignal} signal
 * @param {Listener} listener
 */
export async function follow(namespace, signal, listener) {
  const path = collection("quotausages", namespace);
  let version = "";
  let failures = 0;
  while (!signal.aborted) {
    let openedAt = Infinity;
    let settling;
    /** @type {unknown} */
    let error;
    try {
      if (!version) {
        /** @type {List<Quota>} */
        const { items, metadata } = await list(path, {}, signal);
        version = metadata.resourceVersion;
        listener.listed(items);
      }
      await watch(path, version, signal, {
        opened() {
          openedAt = performance.now();
          settling = setTimeout(listener.live, SETTLE_MS);
        },
        event({ type, object }) {
          version = object.metadata.resourceVersion;
          if (type === "DELETED") listener.deleted(object);
          else if (type !== "BOOKMARK") listener.applied(object);
        },
      });
    } catch (caught) {
      error = caught;
    }
    clearTimeout(settling);
    if (signal.aborted) return;

    const refusal = error instanceof ApiError ? error : undefined;
    if (refusal?.code === 403) return listener.forbidden();
    if (refusal && MUST_LIST.includes(refusal.code)) version = "";
    const wasHealthy = performance.now() - openedAt > HEALTHY_MS;
    if (wasHealthy) failures = 0;
    if (wasHealthy && !error) continue;

    listener.broken(error && refusal?.code !== 410 ? explain(error) : "Catching up with the server.");
    // Jitter, so that open pages don't all list at once when the server is back.
    const pause = Math.min(FIRST_PAUSE_MS * 2 ** failures++, LONGEST_PAUSE_MS) * (0.5 + Math.random() / 2);
    await sleep(Math.max(pause, (refusal?.retryAfterSeconds ?? 0) * 1000), signal);
  }
}
