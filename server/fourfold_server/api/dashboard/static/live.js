// Keeps a part of the page up to date, by polling.

import * as address from "./address.js";
import { Interrupted } from "./api.js";
import { sentence } from "./format.js";
import { follow } from "./freshness.js";

const PAUSE_MS = 3000;
const LONGEST_PAUSE_MS = 30_000;
const TYPING_MS = 120;
// A slow answer is asked for less often, so that an open page costs the server little.
const PAUSE_PER_WAIT = 5;

/**
 * Runs `load(signal)` now, after each pause while the tab is visible, and whenever the value of
 * `question()` changes. Until a new question has its answer, `element` is marked as busy.
 */
export function keepLive({ element, question, load, signal }) {
  const tell = follow(signal);
  let asked, timer;
  let running = new AbortController();
  let lastWait = 0;

  function schedule(delay) {
    running.abort();
    clearTimeout(timer);
    if (!signal.aborted) timer = setTimeout(run, delay);
  }

  async function run() {
    if (document.hidden) return;
    const mine = (running = new AbortController());
    const time = Date.now();
    try {
      await load(mine.signal);
    } catch (error) {
      if (!mine.signal.aborted) retry(error);
      return;
    }
    if (mine.signal.aborted) return;
    element.ariaBusy = "false";
    tell({ time, trouble: null });
    // One slow answer was a stall, and says nothing of the next.
    const wait = Date.now() - time;
    const pause = Math.min(PAUSE_PER_WAIT * Math.min(wait, lastWait), LONGEST_PAUSE_MS);
    lastWait = wait;
    schedule(Math.max(PAUSE_MS, pause));
  }

  function retry(error) {
    const isOurFault = !(error instanceof Interrupted);
    if (isOurFault) reportError(error);
    tell({ trouble: sentence(`${isOurFault ? "The page has a fault: " : ""}${error.message}`) });
    lastWait = 0;
    schedule(PAUSE_MS);
  }

  function refresh(delay) {
    element.ariaBusy = "true";
    schedule(delay);
  }

  function ask(delay) {
    const now = JSON.stringify(question());
    if (now !== asked) refresh(delay);
    asked = now;
  }

  address.onChange(() => ask(TYPING_MS), signal);
  document.addEventListener("visibilitychange", () => refresh(0), { signal });
  signal.addEventListener("abort", () => schedule(0));
  ask(0);
}

/** As Promise.all, but one failure does not cut the others short. */
export async function allOf(promises) {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}
