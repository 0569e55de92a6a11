// What a monitor's pages share: its name, the tabs, and the controls that select rows.

import * as address from "../address.js";
import { Refused, call } from "../api.js";
import { segmentFilters, timeRange } from "../controls.js";
import { h, show } from "../dom.js";
import { hasDelay } from "../gates.js";
import { panel } from "../widgets.js";

export const versionKey = (monitor) => monitor.version_key ?? "version";

export const versionsOf = ({ monitor, segments }) =>
  segments.find(({ name }) => name === versionKey(monitor))?.values ?? [];

/** `filtersBy(key, monitor)` says which segment keys get a filter. */
export function frame(name, { content, controls, filtersBy = () => true }, signal) {
  const [badge, subtitle, tabs] = [h("span"), h("p.note"), h("nav.tabs")];
  const [range, filters] = [timeRange(signal), segmentFilters()];
  const refusal = panel("No report", { size: "full" });
  refusal.element.hidden = true;

  /** Runs `fill` on the answer to GetMonitor. If either is refused, the page shows only why. */
  async function load(fill, signal) {
    let reason;
    try {
      const known = await call("GetMonitor", { name }, signal);
      range.offerRows(hasDelay(known.monitor));
      filters.update(known.segments, (key) => filtersBy(key, known.monitor));
      show(tabs, versionsOf(known).length > 1 && tabLinks());
      await fill(known);
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      reason = error.message;
    }
    refusal.explain(reason);
    refusal.element.hidden = !reason;
    content.hidden = badge.hidden = subtitle.hidden = Boolean(reason);
  }

  const heading = h("div", h("div.name", h("h1", name), badge), subtitle);
  const fields = h("div.controls", range.element, filters.element, controls);
  const element = h("div", h("div.title", heading, fields), tabs, refusal.element, content);
  return { element, badge, subtitle, load };
}

const tabLinks = () =>
  [
    [null, "Report"],
    ["compare", "Compare versions"],
  ].map(([view, text]) => {
    const current = address.get("view") === view && "page";
    return h("a", { href: address.linkTo({ view }), "aria-current": current }, text);
  });
