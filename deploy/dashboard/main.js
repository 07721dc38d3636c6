// Wires the feed to the views.

/** @import {Quota} from "./types.js" */
import { Detail } from "./detail.js";
import { byId, setText } from "./dom.js";
import { follow } from "./feed.js";
import { Filter } from "./filter.js";
import { QuotaList } from "./list.js";
import { idOf } from "./quota.js";

/** However many events come, the page is drawn at most this often. */
const DRAW_EVERY_MS = 200;
const NAMESPACE_NAME = /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/;

const namespace = new URLSearchParams(location.search).get("namespace")?.trim() ?? "";
const namespaceInput = byId("namespace", HTMLInputElement);
const filterInput = byId("filter", HTMLInputElement);
const filter = new Filter(draw);
const list = new QuotaList();
const detail = new Detail();

/** @type {Map<string, Quota> | undefined} Unset until the first list. */
let quotas;
/** @type {Date | undefined} When the figures were last known to be current. */
let currentAt;
let feed = new AbortController();
let isDrawDue = false;

function draw() {
  const selected = quotas ? location.hash.slice(1) : "";
  const shown = filter.apply([...(quotas?.values() ?? [])]);
  if (!list.show(shown, selected)) drawSoon();
  detail.show(selected, quotas?.get(selected));

  const empty = byId("empty", HTMLElement);
  const none = `There are no FederatedResourceQuotas${namespace && ` in ${namespace}`}.`;
  setText(empty, quotas?.size ? "No quota matches the filter." : none);
  empty.hidden = !quotas || shown.length > 0;
  byId("summary", HTMLElement).hidden = !quotas?.size;
}

function drawSoon() {
  if (isDrawDue) return;
  isDrawDue = true;
  setTimeout(() => {
    isDrawDue = false;
    draw();
  }, DRAW_EVERY_MS);
}

/**
 * @param {"live" | "broken" | "refused"} state
 * @param {string} label
 * @param {string} [message]
 */
function showConnection(state, label, message = "") {
  if (document.body.dataset.connection === "live") currentAt = new Date();
  document.body.dataset.connection = state;
  setText(byId("connection", HTMLElement), label);
  const age = state === "broken" && currentAt ? ` These figures are from ${currentAt.toLocaleTimeString()}.` : "";
  const notice = byId("notice", HTMLElement);
  setText(notice, message + age);
  notice.hidden = !message;
}

/** @param {string} reason */
function askForNamespace(reason) {
  quotas = undefined;
  draw();
  showConnection("refused", "Not live", `${reason} Enter a namespace that you can read.`);
  namespaceInput.focus();
}

function connect() {
  // Anything else could reach another path of the API.
  if (namespace && !NAMESPACE_NAME.test(namespace)) return askForNamespace("That is not the name of a namespace.");
  feed.abort();
  feed = new AbortController();
  void follow(namespace, feed.signal, {
    listed(items) {
      quotas = new Map(items.map((quota) => [idOf(quota), quota]));
      currentAt = new Date();
      draw();
    },
    applied(quota) {
      quotas?.set(idOf(quota), quota);
      drawSoon();
    },
    deleted(quota) {
      quotas?.delete(idOf(quota));
      drawSoon();
    },
    live: () => showConnection("live", "Live"),
    broken: (reason) => showConnection("broken", "Not live, retrying", reason),
    forbidden: () => askForNamespace(`You may not list and watch quotausages in ${namespace || "all namespaces"}.`),
  });
}

function closeDetail() {
  const selected = location.hash.slice(1);
  history.pushState(null, "", location.pathname + location.search);
  draw();
  list.focus(selected);
}

// A browser opens six connections to a host, which the watches of background tabs would use up.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) return connect();
  feed.abort();
  showConnection("broken", "Paused");
});

addEventListener("hashchange", () => {
  draw();
  detail.focus();
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const isTyping = event.target instanceof HTMLInputElement;
  if (event.key === "/" && !isTyping) filterInput.focus();
  else if (event.key === "ArrowDown" && event.target === filterInput) list.focus();
  else if (event.key === "Escape" && location.hash && !isTyping) closeDetail();
  else return;
  event.preventDefault();
});

byId("close", HTMLElement).addEventListener("click", closeDetail);
namespaceInput.value = namespace;
if (namespace) document.title = `${namespace} · quotaview`;
draw();
if (!document.hidden) connect();
