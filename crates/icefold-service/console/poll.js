// Keeps a view fresh.

/**
 * Calls `step` now, and again after the milliseconds that it returns, until `signal` aborts.
 * A hidden tab makes no requests. Returns a function that ends the current wait.
 */
export function poll(signal, step) {
  let woken = false;
  let endWait = () => {};

  function wake() {
    woken = true;
    endWait();
  }

  async function loop() {
    while (!signal.aborted) {
      woken = false;
      const delay = await step();
      if (woken) continue;
      await new Promise((resolve) => {
        endWait = resolve;
        setTimeout(() => document.hidden || resolve(), delay);
      });
    }
  }

  document.addEventListener("visibilitychange", () => document.hidden || wake(), { signal });
  signal.addEventListener("abort", wake);
  loop();
  return wake;
}
