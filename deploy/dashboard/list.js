// The list of quotas. An update touches only the rows that changed.

/** @import {Quota} from "./types.js" */
import { byId, count, make } from "./dom.js";
import { gauge } from "./gauge.js";
import { badgeOf, byFullness, idOf, keysOf, nameOf } from "./quota.js";

/** A row has room for this many keys; the detail shows all. */
const MOST_KEYS = 9;
/** Rows keep their places for this long after the pointer moves, so that a click hits its aim. */
const HOLD_MS = 1000;

/**
 * @typedef {object} Row
 * @property {string} id
 * @property {Quota} quota
 * @property {Quota} [placedAs] The version by which it has its place.
 * @property {HTMLElement} item
 * @property {HTMLElement} link
 */

export class QuotaList {
  #element = byId("quotas", HTMLElement);
  /** @type {Map<string, Row>} */
  #rows = new Map();
  /** @type {Row | undefined} The one row that Tab stops at. Arrow keys reach the others. */
  #tabStop;
  /** @type {Row | undefined} */
  #selected;
  #heldUntil = 0;

  constructor() {
    this.#element.addEventListener("pointermove", () => (this.#heldUntil = performance.now() + HOLD_MS));
    this.#element.addEventListener("keydown", (event) => this.#navigate(event));
  }

  /**
   * Returns whether the order is final. If not, call it again soon.
   * @param {Quota[]} quotas
   * @param {string} selected
   */
  show(quotas, selected) {
    const focused = document.activeElement;
    const old = this.#rows;
    this.#rows = new Map();
    for (const quota of quotas) {
      const id = idOf(quota);
      const row = old.get(id) ?? this.#newRow(id, quota);
      if (!old.delete(id) || row.quota !== quota) fill(row, quota);
      this.#rows.set(id, row);
    }
    for (const row of old.values()) row.item.remove();

    const rows = [...this.#rows.values()];
    const isHeld = performance.now() < this.#heldUntil && rows.every((row) => row.placedAs);
    if (!isHeld) this.#order(rows);
    // Moving an element takes its focus away.
    if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });

    const isOnList = this.#tabStop?.link === document.activeElement;
    if (!isOnList) this.#setTabStop(this.#rows.get(selected) ?? rows.find((row) => !row.item.previousSibling));
    this.#select(this.#rows.get(selected));
    return !isHeld;
  }

  /** @param {string} [id] By default, the row that Tab stops at. */
  focus(id = "") {
    (this.#rows.get(id) ?? this.#tabStop)?.link.focus();
  }

  /** @param {Row[]} rows */
  #order(rows) {
    rows.sort((a, b) => byFullness(a.quota, b.quota) || (a.id < b.id ? -1 : 1));
    // Rows whose fullness is the same as before are still in order, so only the others move.
    /** @type {HTMLElement | null} */
    let next = null;
    for (const row of rows.reverse()) {
      const isMisplaced = !row.placedAs || (byFullness(row.placedAs, row.quota) && row.item.nextSibling !== next);
      if (isMisplaced) this.#element.insertBefore(row.item, next);
      row.placedAs = row.quota;
      next = row.item;
    }
  }

  /**
   * @param {string} id
   * @param {Quota} quota
   */
  #newRow(id, quota) {
    const link = make("a");
    link.href = `#${id}`;
    link.tabIndex = -1;
    const row = { id, quota, link, item: make("li", "", link) };
    link.addEventListener("focus", () => this.#setTabStop(row));
    return row;
  }

  /** @param {Row | undefined} row */
  #setTabStop(row) {
    if (row === this.#tabStop) return;
    if (this.#tabStop) this.#tabStop.link.tabIndex = -1;
    if (row) row.link.tabIndex = 0;
    this.#tabStop = row;
  }

  /** @param {Row | undefined} row */
  #select(row) {
    if (row === this.#selected) return;
    if (this.#selected) this.#selected.link.ariaCurrent = null;
    if (row) row.link.ariaCurrent = "true";
    this.#selected = row;
  }

  /** @param {KeyboardEvent} event */
  #navigate(event) {
    const item = this.#tabStop?.item;
    /** @type {Record<string, Element | null | undefined>} */
    const targets = {
      ArrowDown: item?.nextElementSibling,
      ArrowUp: item?.previousElementSibling,
      Home: this.#element.firstElementChild,
      End: this.#element.lastElementChild,
    };
    const link = targets[event.key]?.querySelector("a");
    if (!link) return;
    event.preventDefault();
    link.focus();
  }
}

/**
 * @param {Row} row
 * @param {Quota} quota
 */
function fill(row, quota) {
  const { blocked, warnings } = quota.status;
  const keys = keysOf(quota);
  const notes = make("span", "notes", badgeOf(quota));
  if (blocked) notes.append(make("span", "badge Blocked", `${blocked.toLocaleString("en")} blocked`));
  if (warnings.length) notes.append(make("span", "quiet", count(warnings.length, "warning")));
  if (keys.length > MOST_KEYS) notes.append(make("span", "quiet", count(keys.length - MOST_KEYS, "more limit")));
  const gauges = keys.slice(0, MOST_KEYS).map((key) => gauge(quota.status, key));
  row.link.replaceChildren(make("div", "about", nameOf(quota), notes), make("div", "gauges", ...gauges));
  row.quota = quota;
}
