// What the list and the detail both say of a quota, and its place in the order.

/** @import {Quota, State} from "./types.js" */
import { make } from "./dom.js";

/** @type {Record<State, string>} Worst first. */
export const STATES = {
  Exceeded: "Exceeded",
  Full: "Full",
  NearLimit: "Near limit",
  Available: "Available",
  Unknown: "Unknown",
};
const RANKS = Object.keys(STATES);

/** @param {Quota} quota */
export function idOf({ metadata }) {
  return `${metadata.namespace}/${metadata.name}`;
}

/**
 * The state comes first, because 100% may be full or exceeded.
 * @param {Quota} a
 * @param {Quota} b
 */
export function byFullness({ status: a }, { status: b }) {
  return RANKS.indexOf(a.state) - RANKS.indexOf(b.state) || b.highestPercent - a.highestPercent;
}

/** @param {Quota} quota */
export function nameOf({ metadata }) {
  return make("span", "name", make("b", "", metadata.namespace), `/${metadata.name}`);
}

/** @param {Quota} quota */
export function badgeOf({ status }) {
  return make("span", `badge ${status.state}`, STATES[status.state]);
}

/**
 * Measurable keys come first.
 * @param {Quota} quota
 */
export function keysOf({ status }) {
  return [...new Set([...Object.keys(status.used), ...Object.keys(status.hard)])];
}

/** @param {Quota} quota */
export function labelsOf({ metadata }) {
  return Object.entries(metadata.labels ?? {}).map(([key, value]) => `${key}=${value}`);
}
