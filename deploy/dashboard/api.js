// Requests to the aggregated API, through the proxy that serves the page.

/** @import {List, WatchEvent} from "./types.js" */

const ROOT = "/apis/usage.quotaview.io/v1alpha1";
/** Watches are short, since only their end tells a quiet connection from a dead one. */
const WATCH_SECONDS = 20;
const SILENCE_MS = (WATCH_SECONDS + 10) * 1000;

export class ApiError extends Error {
  /**
   * @param {number} code
   * @param {string} message
   * @param {number} [retryAfterSeconds]
   */
  constructor(code, message, retryAfterSeconds = 0) {
    super(message);
    this.code = code;
    this.retryAfterSeconds = retryAfterSeconds;
  }
}

/**
 * @param {string} resource
 * @param {string} namespace Empty for all.
 */
export function collection(resource, namespace) {
  const scope = namespace && `/namespaces/${encodeURIComponent(namespace)}`;
  return `${ROOT}${scope}/${resource}`;
}

/**
 * @template T
 * @param {string} path
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 * @returns {Promise<List<T>>}
 */
export async function list(path, query, signal) {
  const response = await get(path, query, AbortSignal.any([signal, AbortSignal.timeout(SILENCE_MS)]));
  return response.json();
}

/**
 * Resolves when the server ends the watch. An ERROR event rejects, as a refusal does.
 * @param {string} path
 * @param {string} resourceVersion
 * @param {AbortSignal} signal
 * @param {{opened(): void, event(event: Exclude<WatchEvent, {type: "ERROR"}>): void}} on
 */
export async function watch(path, resourceVersion, signal, on) {
  const connection = new AbortController();
  const startTimer = () => setTimeout(() => connection.abort(), SILENCE_MS);
  let timer = startTimer();
  try {
    const query = {
      watch: "true",
      allowWatchBookmarks: "true",
      timeoutSeconds: `${WATCH_SECONDS}`,
      resourceVersion,
    };
    const { body } = await get(path, query, AbortSignal.any([signal, connection.signal]));
    if (!body) return;
    on.opened();
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    let partial = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(timer);
      timer = startTimer();
      const lines = (partial + chunk.value).split("\n");
      partial = lines.pop() ?? "";
      for (const line of lines.filter(Boolean)) {
        /** @type {WatchEvent} */
        const event = JSON.parse(line);
        if (event.type === "ERROR") {
          const { code, message, details } = event.object;
          throw new ApiError(code, message, details?.retryAfterSeconds);
        }
        on.event(event);
      }
    }
  } finally {
    clearTimeout(timer);
    connection.abort();
  }
}

/**
 * A failure as a sentence for the user.
 * @param {unknown} error
 */
export function explain(error) {
  if (!(error instanceof ApiError)) return "The connection was lost. Is kubectl proxy still running?";
  switch (error.code) {
    case 401:
      return "The API server doesn't accept your credentials. Log in again, and restart kubectl proxy.";
    case 404:
      return "This API server doesn't serve usage.quotaview.io. Is kubectl's context the Karmada API server?";
    default:
      return `The server answered ${error.code}: ${error.message.replace(/\.$/, "")}.`;
  }
}

/**
 * Resolves early if `signal` aborts.
 * @param {number} milliseconds
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function sleep(milliseconds, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : milliseconds);
    signal.addEventListener("abort", wake);
  });
}

/**
 * @param {string} path
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 */
async function get(path, query, signal) {
  const headers = { accept: "application/json" };
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { headers, signal, cache: "no-store" });
  if (response.ok) return response;
  const message = messageIn(await response.text()) || response.statusText;
  throw new ApiError(response.status, message, Number(response.headers.get("retry-after")) || 0);
}

/** @param {string} body A Status, or plain text from the aggregator or the proxy. */
function messageIn(body) {
  try {
    return String(JSON.parse(body).message ?? "");
  } catch {
    return body.trim().slice(0, 300);
  }
}
