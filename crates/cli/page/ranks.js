// A map with a cell for each rank, and what is known of the chosen one.

import { useMemo } from "preact/hooks";
import { brief, count, duration, percent, whole } from "./format.js";
import { Badge, Card, FeedState, Meter, Notice, html } from "./parts.js";
import { changed, choose, parameter } from "./router.js";

const OUTLIERS_SHOWN = 6;
/** With more cells than these, each gets smaller. */
const [MOST_LABELLED, MOST_MEDIUM] = [96, 1024];
/** The work, as a multiple of the peers', at which a cell has its darkest shade. */
const DARKEST_WORK = 1.25;
const PHASES = ["data", "forward", "backward", "sync", "optimizer", "garbage collection", "saving", "other"];

/** From the worst on. Each has a sign as well as a colour. @type {Record<string, { sign: string, name: string, tone: Tone }>} */
const LOOKS = {
  hung: { sign: "!", name: "hung", tone: "bad" },
  failed: { sign: "×", name: "failed", tone: "bad" },
  slow: { sign: "▲", name: "slow", tone: "busy" },
  absent: { sign: "", name: "not running", tone: "idle" },
  well: { sign: "", name: "running, in a stronger shade for more work", tone: "good" },
};

/**
 * A replica none of whose ranks is known has one cell.
 * @typedef {{ replica: ReplicaView, rank: number | null, figures?: RankView, look: string }} Cell
 * @typedef {{ replica: string, rank: number | null }} Chosen
 */

/** @param {RanksPage} page @param {FailureView | null} stall @returns {Cell[]} */
function cellsOf({ replicas, ranks }, stall) {
  const byReplica = Map.groupBy(
    ranks.toSorted((a, b) => a.rank - b.rank),
    (it) => it.replica,
  );
  return replicas.flatMap((replica) => {
    const stalled = stall?.replica === replica.name ? stall.rank : undefined;
    const known = byReplica.get(replica.name) ?? [];
    /** @type {Cell[]} */
    const cells = known.map((figures) => {
      const isHung = figures.rank === stalled || (figures.lags && stall?.rank === undefined);
      return { replica, rank: figures.rank, figures, look: isHung ? "hung" : figures.slowIn ? "slow" : "well" };
    });
    // A rank may hang before its first step.
    if (stalled !== undefined && !known.some((it) => it.rank === stalled))
      cells.push({ replica, rank: stalled, look: "hung" });
    const look = replica.tone === "bad" ? "failed" : replica.tone === "good" ? "well" : "absent";
    return cells.length ? cells : [{ replica, rank: null, look }];
  });
}

/**
 * What the address names, or else the rank that holds the job up, or the replica that made it fail, or the first.
 * @param {RanksPage} page @param {JobView} job @returns {Chosen | null}
 */
export function chosenIn({ replicas, ranks }, job) {
  const rank = /^\d+$/.test(parameter("rank")) ? Number(parameter("rank")) : null;
  const named = parameter("replica") || ranks.find((it) => it.rank === rank)?.replica;
  if (named) return { replica: named, rank };
  const blamed = job.stall ?? (job.state === "Failed" ? job.failures.at(-1) : null);
  if (blamed?.replica) return { replica: blamed.replica, rank: job.stall?.rank ?? null };
  const outlier = ranks.find((it) => it.lags || it.slowIn);
  return outlier ?? (replicas.length ? { replica: replicas[0].name, rank: null } : null);
}

const nameOf = (/** @type {Cell} */ cell) => (cell.rank === null ? cell.replica.name : `rank ${cell.rank}`);
const addressOf = (/** @type {Cell} */ cell) => ({ replica: cell.replica.name, rank: cell.rank });

/** @param {Cell} cell */
function condition({ look, figures, replica }) {
  if (look === "hung") return figures ? `hung, with no step for ${duration(figures.lastStepAgeMillis / 1000)}` : "hung";
  if (look === "slow") return `slow in its ${figures?.slowIn} phase, ${figures?.work?.toFixed(2)}× its peers`;
  return replica.state;
}

/** @param {{ cells: Cell[], current: number }} _ */
function Grid({ cells, current }) {
  const size = cells.length > MOST_MEDIUM ? "small" : cells.length > MOST_LABELLED ? "medium" : "large";
  // The peers of a slow rank may seem to work more, since they wait for it.
  const isShaded = !cells.some((cell) => cell.look === "slow");
  const move = (/** @type {KeyboardEvent} */ event) => {
    const columns = getComputedStyle(/** @type {Element} */ (event.currentTarget)).gridTemplateColumns.split(
      " ",
    ).length;
    /** @type {Record<string, number>} */
    const steps = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -columns,
      ArrowDown: columns,
      Home: -Infinity,
      End: Infinity,
    };
    if (!(event.key in steps)) return;
    event.preventDefault();
    choose(addressOf(cells[Math.min(Math.max(current + steps[event.key], 0), cells.length - 1)]));
  };
  const pick = (/** @type {MouseEvent} */ event) => {
    const cell =
      cells[Number(/** @type {Element} */ (event.target).closest("[role=option]")?.id.slice("cell-".length))];
    if (cell) choose(addressOf(cell));
  };
  return html`<div
    class="grid ${size}"
    role="listbox"
    aria-label="Map of ranks"
    aria-orientation="horizontal"
    tabindex="0"
    aria-activedescendant="cell-${current}"
    onKeyDown=${move}
    onClick=${pick}
  >
    ${cells.map((cell, position) => {
      const label = `${nameOf(cell)}: ${condition(cell)}`;
      const shade = Math.min(Math.max(((cell.figures?.work ?? 1) - 1) / (DARKEST_WORK - 1), 0), 1).toFixed(1);
      const text =
        LOOKS[cell.look].sign +
        (size === "large" ? ` ${cell.rank ?? cell.replica.name.replace(/^(.)[^-]*-?/, "$1")}` : "");
      return html`<span
        id="cell-${position}"
        role="option"
        class="cell ${cell.look}"
        aria-selected=${position === current}
        aria-label=${label}
        title=${label}
        style=${{ "--shade": isShaded ? shade : 0 }}
        >${text}</span
      >`;
    })}
  </div>`;
}

/** @param {{ cell: Cell }} _ */
function Details({ cell }) {
  const { replica, figures } = cell;
  const phases = PHASES.flatMap((name) =>
    figures?.phaseMicros[name] ? [{ name, micros: figures.phaseMicros[name] }] : [],
  );
  const total = phases.reduce((sum, it) => sum + it.micros, 0);
  const facts = [
    cell.rank !== null && replica.name,
    replica.node && `on ${replica.node}`,
    replica.restarts > 0 && count(replica.restarts, "container restart"),
    figures && `step ${whole(figures.step)}`,
    figures?.microsPerStep && `${brief(figures.microsPerStep / 1e6)} s each`,
    figures?.loss && `loss ${brief(Number(figures.loss))}`,
  ];
  return html`<div class="details" role="group" aria-label="The chosen rank">
    <h3>
      ${nameOf(cell)}
      <${Badge} tone=${cell.look === "absent" ? replica.tone : LOOKS[cell.look].tone}
        >${["hung", "slow"].includes(cell.look) ? cell.look : replica.state}<//
      >
    </h3>
    <p class="faint">${facts.filter(Boolean).join(" · ")}</p>
    <dl class="shares">
      ${phases
        .filter((it) => it.micros / total >= 0.005)
        .map(
          ({ name, micros }) =>
            html`<dt>${name}${name === figures?.slowIn && " ▲"}</dt>
              <dd><${Meter} share=${micros / total} kind=${name === figures?.slowIn ? "Recovering" : ""} /></dd>
              <dd class="number">${percent(micros / total)}</dd>`,
        )}
    </dl>
  </div>`;
}

/** @param {{ job: JobView, page: RanksPage, chosen: Chosen | null }} _ */
function RankMap({ job, page, chosen }) {
  const cells = useMemo(() => cellsOf(page, job.stall), [page, job.stall?.replica, job.stall?.rank]);
  const isOfReplica = (/** @type {Cell} */ cell) => cell.replica.name === chosen?.replica;
  const exact = cells.findIndex((cell) => isOfReplica(cell) && cell.rank === chosen?.rank);
  const current = Math.max(exact < 0 ? cells.findIndex(isOfReplica) : exact, 0);
  const grid = useMemo(() => html`<${Grid} cells=${cells} current=${current} />`, [cells, current]);
  const outliers = ["hung", "failed", "slow"].flatMap((look) => cells.filter((cell) => cell.look === look));
  const looks = Object.entries(LOOKS).filter(([look]) => cells.some((cell) => cell.look === look));
  return html`<div class="ranks">
    <div>
      ${grid}
      <p class="legend">
        ${looks.map(([look, { sign, name }]) => html`<span><i class="cell ${look}">${sign}</i>${name}</span>`)}
      </p>
      <ul class="outliers">
        ${outliers
          .slice(0, OUTLIERS_SHOWN)
          .map(
            (cell) =>
              html`<li>
                <a href=${changed(addressOf(cell))}>${nameOf(cell)}</a
                >${cell.replica.node && ` on ${cell.replica.node}`}: ${condition(cell)}
              </li>`,
          )}
        ${outliers.length > OUTLIERS_SHOWN && html`<li class="faint">and ${whole(outliers.length - OUTLIERS_SHOWN)} more</li>`}
      </ul>
    </div>
    ${cells[current] && html`<${Details} cell=${cells[current]} />`}
  </div>`;
}

/** @param {{ job: JobView, feed: Snapshot<RanksPage>, chosen: Chosen | null, isTroubleTold: boolean }} _ */
export function Ranks({ job, feed, chosen, isTroubleTold }) {
  const page = feed.data;
  const sum = page && [
    page.ranks.length > 0 && count(page.ranks.length, "rank"),
    count(page.replicas.length, "replica"),
    page.awaited > 0 && !page.whySilent && `asking ${count(page.awaited, "pod")}…`,
  ];
  return html`<${Card} title="Ranks" tools=${html`<span class="faint">${sum?.filter(Boolean).join(", ")}</span>`}>
    ${!isTroubleTold && html`<${FeedState} feed=${feed} />`}
    ${
      !job.hasSupervisor &&
      html`<${Notice} tone="idle" title="This job has no supervisor.">
        Its ranks, steps and stacks cannot be seen, so each cell is a pod. Set <code>runPolicy.supervisor: {}</code> to
        get them.<//
      >`
    }
    ${page?.whySilent && html`<${Notice} tone="busy" title="The ranks of ${count(page.silent, "pod")} could not be read."><pre>${page.whySilent}</pre><//>`}
    ${page && html`<${RankMap} job=${job} page=${page} chosen=${chosen} />`}
  <//>`;
}
