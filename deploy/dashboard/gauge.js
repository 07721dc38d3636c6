// Bars: what is used of a limit, with what is pending on top.

/** @import {QuotaStatus, State} from "./types.js" */
import { make } from "./dom.js";
import { lookUp, parse, round } from "./quantity.js";

const NEAR_LIMIT_PERCENT = 90;
/** A bar ends at this multiple of its limit, so that a huge request doesn't hide the rest. */
const LONGEST = 2;

/**
 * @param {QuotaStatus} status
 * @param {string} key A key of `status.hard`.
 */
export function gauge(status, key) {
  const hard = status.hard[key];
  const used = lookUp(status.used, key);
  const pending = lookUp(status.pending, key);
  const name = make("span", "key", key);
  if (used === undefined) {
    const figure = make("span", "figure", `? / ${round(key, hard)}`);
    return make("div", "gauge Unknown", name, figure, make("span", "share", "not measurable"), bar(0, 0, 0));
  }

  const state = stateOf(status, key);
  const figure = make("span", "figure", `${round(key, used, hard)} / ${round(key, hard)}`);
  if (pending) figure.append(make("span", "extra", ` +${round(key, pending, hard)}`));
  const share = make("span", "share", parse(hard) === 0 ? "banned" : `${status.percent[key]}%`);
  const element = make("div", `gauge ${state}`, name, figure, share, bar(parse(used), parse(pending), parse(hard)));
  element.title = `${key}: ${used} used of ${hard}${pending ? `, ${pending} pending` : ""}`;
  return element;
}

/**
 * @param {number} used
 * @param {number} pending
 * @param {number} limit
 */
export function bar(used, pending, limit) {
  const wanted = used + pending;
  const length = limit > 0 ? Math.min(Math.max(limit, wanted), LONGEST * limit) : wanted;
  const element = make("span", "bar");
  /** @type {(part: string, from: number, to: number) => void} */
  const draw = (part, from, to) => {
    const piece = make("i", part);
    piece.style.left = `${(100 * Math.min(from, length)) / length}%`;
    if (to > from) piece.style.right = `${100 - (100 * Math.min(to, length)) / length}%`;
    element.append(piece);
  };
  if (used > 0) draw("used", 0, used);
  if (pending > 0) draw("pending", used, wanted);
  if (wanted > limit) draw("limit", limit, limit);
  return element;
}

/**
 * From the server's exact figures, so that it agrees with the quota's state.
 * @param {QuotaStatus} status
 * @param {string} key
 * @returns {State}
 */
function stateOf(status, key) {
  if (status.remaining[key].startsWith("-")) return "Exceeded";
  if (parse(status.hard[key]) === 0) return "Unknown";
  if (status.percent[key] >= 100) return "Full";
  return status.percent[key] >= NEAR_LIMIT_PERCENT ? "NearLimit" : "Available";
}
