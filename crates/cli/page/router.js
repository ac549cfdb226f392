// The address holds all that a view shows, so each can be bookmarked, reloaded and gone back to.

import { useEffect, useState } from "preact/hooks";
import { withQuery } from "./api.js";

/** @typedef {Record<string, string | number | null | undefined>} Parameters */

/** @param {string} address */
export function go(address, { replace = false } = {}) {
  const isOtherView = new URL(address, location.href).pathname !== location.pathname;
  history[replace ? "replaceState" : "pushState"](null, "", address);
  if (isOtherView) scrollTo(0, 0);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** @param {string} name */
export const parameter = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** The present address with some of its parameters changed. @param {Parameters} changes */
export const changed = (changes) =>
  withQuery(location.pathname, { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes });

/** For choices that are too small to go back through. @param {Parameters} changes */
export const choose = (changes) => go(changed(changes), { replace: true });

/** Another view, of the same namespaces. @param {string} path @param {Parameters} parameters */
export const viewAddress = (path, parameters = {}) => withQuery(path, { in: parameter("in"), ...parameters });

/** @param {{ namespace: string, kind: string, name: string }} job */
export const jobPath = ({ namespace, kind, name }) =>
  `/jobs/${[namespace, kind.toLowerCase(), name].map(encodeURIComponent).join("/")}`;

/** Redraws the caller when the address changes, and follows the page's links without loading it again. */
export function useRouter() {
  const [, setAddress] = useState(location.href);
  useEffect(() => {
    addEventListener("popstate", () => setAddress(location.href));
    addEventListener("click", (event) => {
      const link = event.target instanceof Element ? event.target.closest("a[href^='/']") : null;
      if (!link || event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
      event.preventDefault();
      go(link.getAttribute("href") ?? "/");
    });
  }, []);
}
