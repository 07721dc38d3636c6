// Kubernetes quantities as numbers, and rounded as kubectl's tables round them.

/** @import {Amounts} from "./types.js" */

const BINARY = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL = ["", "k", "M", "G", "T", "P", "E"];
const FACTORS = new Map([
  ...BINARY.map((suffix, place) => /** @type {const} */ ([suffix, 1024 ** place])),
  ...["n", "u", "m", ...DECIMAL].map((suffix, place) => /** @type {const} */ ([suffix, 1000 ** (place - 3)])),
]);

/**
 * Users choose the keys, so `constructor` must not find Object's.
 * @template T
 * @param {Record<string, T> | undefined} record
 * @param {string} key
 */
export function lookUp(record, key) {
  return record && Object.hasOwn(record, key) ? record[key] : undefined;
}

/**
 * Close enough to draw. Whatever must be exact, the server has decided.
 * @param {string} quantity
 */
export function parse(quantity = "0") {
  const suffix = /[a-z]*$/i.exec(quantity)?.[0] ?? "";
  return Number(quantity.slice(0, quantity.length - suffix.length)) * (FACTORS.get(suffix) ?? 1);
}

/**
 * @param {string} key
 * @param {string} quantity
 * @param {string} [size] The quantity that sets the unit.
 */
export function round(key, quantity, size = quantity) {
  const value = parse(quantity);
  if (value === 0) return "0";
  if (!/^(requests\.|limits\.)?(memory$|hugepages-)|storage$/.test(key)) return digits(value, 3);
  const model = parse(size) === 0 ? quantity : size;
  // Only binary quantities end in "i", but one that no suffix divides has none.
  const units = /[kMGTPE]$/.test(model) ? DECIMAL : BINARY;
  const unit = units.findLast((suffix) => (FACTORS.get(suffix) ?? 1) <= parse(model)) ?? "";
  return digits(value / (FACTORS.get(unit) ?? 1), 1) + unit;
}

/**
 * `cpu 2, memory 1.5Gi`
 * @param {Amounts} amounts
 */
export function listAmounts(amounts) {
  return Object.entries(amounts)
    .map(([key, quantity]) => `${key} ${round(key, quantity)}`)
    .join(", ");
}

/**
 * What a limit measures: `cpu` for `requests.cpu`.
 * @param {string} key
 */
export function resourceOf(key) {
  return key.replace(/^requests\./, "");
}

/**
 * @param {number} value
 * @param {number} decimals
 */
function digits(value, decimals) {
  const rounded = Number(value.toFixed(decimals));
  return rounded === 0 ? `<${1 / 10 ** decimals}` : `${rounded}`;
}
