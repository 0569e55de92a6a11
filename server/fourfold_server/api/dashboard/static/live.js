// Keeps a part of the page up to date, by polling.

import * as address from "./address.js";
import { Interrupted } from "./api.js";

const PAUSE_MS = 3000;
const TYPING_MS = 120;
// A slow answer is asked for less often, so that an open page costs the server little.
const PAUSE_PER_WAIT = 5;

/**
 * Runs `load(signal)` now, after each pause while the tab is visible, and whenever the value of
 * `question()` changes. Until a new question has its answer, `element` is marked as busy.
 */
export function keepLive({ element, question, load, signal }) {
  let asked, timer;
  let running = new AbortController();

  function schedule(delay) {
    running.abort();
    clearTimeout(timer);
    if (!signal.aborted) timer = setTimeout(run, delay);
  }

  async function run() {
    if (document.hidden) return;
    const mine = (running = new AbortController());
    const started = performance.now();
    try {
      await load(mine.signal);
      if (!mine.signal.aborted) element.ariaBusy = "false";
    } catch (error) {
      if (!mine.signal.aborted && !(error instanceof Interrupted)) reportError(error);
    }
    if (mine.signal.aborted) return;
    schedule(Math.max(PAUSE_MS, PAUSE_PER_WAIT * (performance.now() - started)));
  }

  function ask(delay) {
    const now = JSON.stringify(question());
    if (now === asked) return;
    asked = now;
    element.ariaBusy = "true";
    schedule(delay);
  }

  address.onChange(() => ask(TYPING_MS), signal);
  document.addEventListener("visibilitychange", () => schedule(0), { signal });
  signal.addEventListener("abort", () => schedule(0));
  ask(0);
}
