// The cluster's resources: running, offered, free and unavailable.

import { get } from "./api.js";
import { $, fill, h, styled } from "./dom.js";
import { amount, percent, resourceName } from "./format.js";
import { Poll } from "./poll.js";

const PARTS = ["running", "offered", "free", "unavailable"];

export function watchCapacity() {
  new Poll($("#capacity"), async (signal) => {
    const { resources } = await get(["resources"], { limit: 0 }, signal);
    const present = Object.entries(resources).filter(([, balance]) => balance.total);
    fill($("#capacity .body"), present.length ? present.map(meter) : h("p.quiet", "No capacity is known yet."));
  });
}

function meter([kind, balance]) {
  return h(
    "div",
    h("h3", resourceName(kind), h("span", `${amount(kind, balance.running)} of ${amount(kind, balance.total)}`)),
    h("div.bar", PARTS.map((part) => styled(h(`i.${part}`), { width: percent(balance[part], balance.total) }))),
    h("div.legend", PARTS.map((part) => h("span", h(`i.${part}`), `${amount(kind, balance[part])} ${part}`))),
  );
}
