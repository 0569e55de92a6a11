// Says how old the page's numbers are, and shows a banner while any part of it has no answer.

const [main, updated, outage] = ["main", "#updated", "#outage"].map((selector) =>
  document.querySelector(selector),
);
const parts = new Set();

/**
 * Follows one part of the page until `signal` aborts. Call the result with a `trouble` to show, or
 * with the `time` that the part's numbers are from.
 */
export function follow(signal) {
  const part = {};
  parts.add(part);
  signal.addEventListener("abort", () => {
    parts.delete(part);
    render();
  });
  return (news) => {
    Object.assign(part, news);
    render();
  };
}

function render() {
  const times = [...parts].flatMap(({ time }) => time ?? []);
  const oldest = times.length && `${new Date(Math.min(...times)).toJSON().slice(11, 19)} UTC`;
  const trouble = [...parts].find((part) => part.trouble)?.trouble;
  const age = oldest ? ` The numbers below may be from ${oldest}.` : "";
  const text = trouble ? `${trouble}${age} Still trying.` : "";
  // A screen reader would say the same text again.
  if (outage.textContent !== text) outage.textContent = text;
  outage.hidden = !trouble;
  updated.textContent = oldest ? `Updated ${oldest}` : "";
  main.classList.toggle("stale", Boolean(trouble));
}
