// The last lines of one replica or rank, in one attempt or all.

import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { ask, repeat, withQuery } from "./api.js";
import { Card, Choice, FeedState, html } from "./parts.js";
import { choose, parameter } from "./router.js";

const MOST_LINES = 1000;
const MOST_ATTEMPTS = 200;
const PAUSE = 3000;
/** While a key moves through the map of ranks, no log is read. */
const SETTLING = 200;
/** The log follows its end while the reader is within this many pixels of it. */
const NEAR_END = 24;

/** @type {Snapshot<Excerpt>} */
const NOTHING = { data: null, time: "", trouble: null };

/** @param {string} path @param {{ replica: string, rank: number | null, attempt: string }} choice */
function useLog(path, choice) {
  const [log, setLog] = useState(NOTHING);
  useEffect(() => {
    let [known, stop] = [NOTHING, () => {}];
    setLog(known);
    const read = async (/** @type {() => boolean} */ isStopped) => {
      /** @type {Snapshot<Excerpt>} */
      const latest = await ask(withQuery(`${path}/logs`, { ...choice, from: known.data?.cursor }));
      if (latest.data && latest.data.cursor !== null && known.data && known.data.cursor !== null) {
        latest.data.lines = [...known.data.lines, ...latest.data.lines].slice(-MOST_LINES);
      }
      known = latest.data ? latest : { ...known, trouble: latest.trouble };
      if (!isStopped()) setLog(known);
    };
    const timer = setTimeout(() => (stop = repeat(read, PAUSE)), SETTLING);
    return () => {
      clearTimeout(timer);
      stop();
    };
  }, [path, choice.replica, choice.rank, choice.attempt]);
  return log;
}

/** @param {Excerpt["lines"]} lines @param {boolean} withRanks */
const drawn = (lines, withRanks) =>
  lines.map(
    ({ attempt, rank, text }, position) =>
      html`${attempt !== null && attempt !== lines[position - 1]?.attempt && html`<b>attempt ${attempt}</b>`}${
        withRanks && html`<span class="faint">${`${rank ?? ""}`.padStart(4)} │ </span>`
      }${`${text}\n`}`,
  );

/** @param {{ path: string, job: JobView, ranks: RanksPage, chosen: import("./ranks.js").Chosen }} _ */
export function Logs({ path, job, ranks, chosen: { replica, rank } }) {
  const attempt = /^\d+$/.test(parameter("attempt")) ? parameter("attempt") : "";
  const log = useLog(path, { replica, rank, attempt });
  const lines = log.data?.lines ?? [];
  const text = useMemo(() => drawn(lines, rank === null && lines.some((it) => it.rank !== null)), [log.data]);
  const [view, isAtEnd] = [useRef(/** @type {HTMLElement | null} */ (null)), useRef(true)];
  useLayoutEffect(() => {
    if (isAtEnd.current) view.current?.scrollTo({ top: view.current.scrollHeight });
  }, [text]);
  const notePlace = () => {
    const { scrollHeight = 0, scrollTop = 0, clientHeight = 0 } = view.current ?? {};
    isAtEnd.current = scrollHeight - scrollTop - clientHeight < NEAR_END;
  };

  const own = new Set([
    ...ranks.ranks.filter((it) => it.replica === replica).map((it) => it.rank),
    ...(rank === null ? [] : [rank]),
  ]);
  const attempts = Array.from(
    { length: Math.min(job.attempt + 1, MOST_ATTEMPTS) },
    (_, back) => `${job.attempt - back}`,
  );
  const tools = html`<span class="tools">
    <span>${replica}</span>
    <${Choice}
      label="Rank"
      value=${`${rank ?? ""}`}
      onChoice=${(/** @type {string} */ rank) => choose({ replica, rank })}
      options=${[["", "All its ranks"], ...[...own].sort((a, b) => a - b).map((it) => [`${it}`, `Rank ${it}`])]}
    />
    <${Choice}
      label="Attempt"
      value=${attempt}
      onChoice=${(/** @type {string} */ attempt) => choose({ attempt })}
      options=${[["", "All attempts"], ...attempts.map((it) => [it, `Attempt ${it}`])]}
    />
  </span>`;
  return html`<${Card} title="Log" tools=${tools}>
    ${log.trouble && html`<${FeedState} feed=${log} />`}
    ${log.data?.note && html`<p class="faint">${log.data.note}</p>`}
    <pre id="log" class="log" ref=${view} tabindex="0" role="region" aria-label="Log lines" onScroll=${notePlace}>
${
        lines.length ? text : html`<span class="faint">${log.data ? "No lines." : log.trouble ? "" : "Reading…"}</span>`
      }</pre>
    ${lines.length >= MOST_LINES && html`<p class="faint">These are the last lines. <code>kubectl train logs</code> prints all.</p>`}
  <//>`;
}
