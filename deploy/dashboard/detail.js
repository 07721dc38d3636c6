// The panel about one quota: its limits, warnings and clusters, and below them its workloads.

/** @import {Quota, QuotaStatus} from "./types.js" */
import { byId, count, make, section, setChildren, table } from "./dom.js";
import { bar, gauge } from "./gauge.js";
import { lookUp, parse, resourceOf, round } from "./quantity.js";
import { badgeOf, keysOf, labelsOf, nameOf } from "./quota.js";
import { Workloads } from "./workloads.js";

export class Detail {
  #panel = byId("detail", HTMLElement);
  #title = byId("title", HTMLElement);
  #figures = byId("figures", HTMLElement);
  #id = "";
  /** @type {Quota | undefined} */
  #quota;
  /** @type {Workloads | undefined} */
  #workloads;

  /**
   * @param {string} id Empty to close the panel.
   * @param {Quota | undefined} quota
   */
  show(id, quota) {
    if (id === this.#id && quota === this.#quota) return;
    if (id !== this.#id || !quota) {
      this.#workloads?.stop();
      this.#workloads = undefined;
      this.#panel.scrollTop = 0;
    }
    this.#id = id;
    this.#quota = quota;
    this.#panel.hidden = !id;
    if (!quota) {
      setChildren(this.#title, [make("span", "name", id)]);
      setChildren(this.#figures, [make("p", "quiet", "There is no such quota here. It may have been deleted.")]);
      return;
    }

    const { status } = quota;
    const facts = [count(status.workloads, "workload"), count(status.clusters.length, "cluster"), ...labelsOf(quota)];
    setChildren(this.#title, [nameOf(quota), badgeOf(quota)]);
    setChildren(this.#figures, [
      make("p", "quiet", facts.join(" · ")),
      make("div", "gauges", ...keysOf(quota).map((key) => gauge(status, key))),
      ...(status.warnings.length ? [warnings(status)] : []),
      ...(status.clusters.length ? [clusters(status)] : []),
    ]);
    if (this.#workloads) this.#workloads.update(quota);
    else this.#workloads = new Workloads(quota);
  }

  focus() {
    this.#title.focus({ preventScroll: true });
  }
}

/** @param {QuotaStatus} status */
function warnings(status) {
  const items = status.warnings.map(({ reason, message }) => make("li", "", make("b", "", reason), make("p", "", message)));
  return section("warnings", "Warnings", make("ul", "", ...items));
}

/** @param {QuotaStatus} status */
function clusters(status) {
  const keys = Object.keys(status.used);
  const rows = status.clusters.map((cluster) => [
    cluster.name,
    ...keys.map((key) => {
      const used = lookUp(cluster.used, key) ?? "0";
      const assigned = lookUp(cluster.assigned, key) ?? lookUp(cluster.assigned, resourceOf(key));
      const limit = assigned ?? status.hard[key];
      const figure = round(key, used, limit) + (assigned ? ` / ${round(key, assigned)}` : "");
      const state = assigned && parse(used) > parse(assigned) ? "Exceeded" : "Available";
      return make("span", state, figure, bar(parse(used), 0, parse(limit)));
    }),
  ]);
  const heading = status.clusters.some((cluster) => cluster.assigned) ? "Clusters, used / assigned" : "Clusters";
  return section("clusters", heading, table(["Cluster", ...keys], rows));
}
