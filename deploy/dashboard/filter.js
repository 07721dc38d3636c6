// The filter box, and the buttons that count quotas by state and narrow the list to one.

/** @import {Quota} from "./types.js" */
import { byId, make, setText } from "./dom.js";
import { STATES, idOf, labelsOf } from "./quota.js";

const GROUPS = { All: "All", ...STATES, Blocked: "Blocked" };

export class Filter {
  #input = byId("filter", HTMLInputElement);
  #group = "All";
  /** @type {Map<string, {button: HTMLElement, number: HTMLElement}>} */
  #buttons = new Map();
  /** @type {WeakMap<Quota, string>} */
  #texts = new WeakMap();

  /** @param {() => void} changed */
  constructor(changed) {
    this.#input.value = new URLSearchParams(location.search).get("filter") ?? "";
    this.#input.addEventListener("input", changed);
    this.#input.addEventListener("change", () => this.#keepInAddress());
    for (const [group, label] of Object.entries(GROUPS)) {
      const number = make("b");
      const button = make("button", group, `${label} `, number);
      button.hidden = true;
      button.addEventListener("click", () => {
        this.#group = this.#group === group ? "All" : group;
        changed();
      });
      this.#buttons.set(group, { button, number });
      byId("states", HTMLElement).append(button);
    }
  }

  /**
   * Returns the quotas to show, and updates the counts.
   * @param {Quota[]} quotas
   */
  apply(quotas) {
    const words = this.#input.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = quotas.filter((quota) => words.every((word) => this.#textOf(quota).includes(word)));
    for (const [group, { button, number }] of this.#buttons) {
      const members = found.filter((quota) => belongs(quota, group)).length;
      setText(number, members.toLocaleString("en"));
      button.ariaPressed = `${group === this.#group}`;
      button.hidden = members === 0 && group !== this.#group;
    }
    return found.filter((quota) => belongs(quota, this.#group));
  }

  /** @param {Quota} quota */
  #textOf(quota) {
    let text = this.#texts.get(quota);
    if (text === undefined) {
      const { state, hard, clusters, warnings, blocked } = quota.status;
      const parts = [
        idOf(quota),
        state,
        STATES[state],
        blocked ? "blocked" : "",
        ...labelsOf(quota),
        ...Object.keys(hard),
        ...clusters.map((cluster) => cluster.name),
        ...warnings.map((warning) => warning.reason),
      ];
      text = parts.join(" ").toLowerCase();
      this.#texts.set(quota, text);
    }
    return text;
  }

  #keepInAddress() {
    const address = new URL(location.href);
    if (this.#input.value) address.searchParams.set("filter", this.#input.value);
    else address.searchParams.delete("filter");
    history.replaceState(null, "", address);
  }
}

/**
 * @param {Quota} quota
 * @param {string} group
 */
function belongs({ status }, group) {
  return group === "All" || group === status.state || (group === "Blocked" && status.blocked > 0);
}
