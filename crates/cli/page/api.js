// Asks the server. The token is in this origin's storage and not in a cookie, which other ports would get too.

import { useEffect, useState } from "preact/hooks";

const TOKEN = "token";
const TIME_TO_ANSWER = 120_000;

/** @param {string} path @param {string | null} secret */
const fetchWith = (path, secret) =>
  fetch(path, { headers: { authorization: `Bearer ${secret}` }, signal: AbortSignal.timeout(TIME_TO_ANSWER) });

/** Takes the token, or the ticket for it, out of the address. */
export async function signIn() {
  const given = new URLSearchParams(location.hash.slice(1));
  const [token, ticket] = [given.get("token"), given.get("ticket")];
  if (!token && !ticket) return;
  history.replaceState(null, "", location.pathname + location.search);
  const answer = ticket ? await fetchWith("/api/token", ticket).catch(() => null) : null;
  const found = answer?.ok ? await answer.text() : token;
  if (found) localStorage.setItem(TOKEN, found);
}

/**
 * Leaves out the parameters that have no value.
 * @param {string} path
 * @param {Record<string, string | number | null | undefined>} parameters
 */
export function withQuery(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given.map(([key, value]) => [key, `${value}`]))}` : path;
}

/** @param {string} path @returns {Promise<Snapshot<any>>} */
export async function ask(path) {
  /** @param {Trouble["kind"]} kind */
  const failed = (kind, message = "") => ({ data: null, time: new Date().toISOString(), trouble: { kind, message } });
  try {
    const answer = await fetchWith(`/api${path}`, localStorage.getItem(TOKEN));
    if (answer.status === 401) return failed("noToken");
    return answer.ok ? await answer.json() : failed("other", await answer.text());
  } catch {
    return failed("noServer");
  }
}

/**
 * Calls `work` now, and again after each pause while the page is in sight. Returns a function that stops it.
 * @param {(isStopped: () => boolean) => Promise<void>} work
 * @param {number} pause
 */
export function repeat(work, pause) {
  let isStopped = false;
  (async () => {
    for (let isFirst = true; !isStopped; isFirst = false) {
      const isDue = isFirst || !document.hidden;
      if (isDue) await work(() => isStopped);
      await new Promise((resolve) => setTimeout(resolve, isDue ? pause : 250));
    }
  })();
  return () => void (isStopped = true);
}

/** @type {Snapshot<never>} */
const NOTHING = { data: null, time: "", trouble: null };

/**
 * The latest of a subject. Through an outage of the server it keeps the last data, beside the trouble.
 * @param {string} path
 * @returns {Snapshot<any>}
 */
export function useFeed(path, pause = 1500) {
  const [known, setKnown] = useState({ path, snapshot: /** @type {Snapshot<any>} */ (NOTHING) });
  useEffect(
    () =>
      repeat(async (isStopped) => {
        const latest = await ask(path);
        if (isStopped()) return;
        setKnown((old) => {
          const keepsData = old.path === path && latest.trouble?.kind === "noServer";
          return { path, snapshot: keepsData ? { ...old.snapshot, trouble: latest.trouble } : latest };
        });
      }, pause),
    [path],
  );
  return known.path === path ? known.snapshot : NOTHING;
}
