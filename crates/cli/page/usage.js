// GPU time, as `kubectl train usage` adds it up.

import { count, hours, percent, shortName, whole } from "./format.js";
import { ListState, useJobs } from "./jobs.js";
import { Card, Empty, Figure, Meter, html, useTitle } from "./parts.js";
import { changed, parameter, viewAddress } from "./router.js";

const ROWS_SHOWN = 200;
const CAUSES_IN_A_ROW = 2;

/** @type {Record<string, { title: string, of: (list: JobList) => UsageView, filter: string }>} */
const GROUPINGS = {
  namespace: { title: "Namespace", of: (list) => list.usageByNamespace, filter: "in" },
  owner: { title: "Owner", of: (list) => list.usageByOwner, filter: "owner" },
  job: { title: "Job", of: (list) => list.usageByJob, filter: "q" },
};

/** The costliest first. @param {Usage} usage */
const causes = (usage) => Object.entries(usage.lostByCause).sort(([, a], [, b]) => b - a);

/** @param {Usage} usage @param {number} seconds */
export const shareOfHeld = (usage, seconds) => percent(seconds / Math.max(usage.heldSeconds, 1));

/** @param {{ usage: Usage, longest: number }} _ */
function Bar({ usage, longest }) {
  const parts = { Training: usage.keptSeconds, Starting: usage.overheadSeconds, Stalled: usage.lostSeconds };
  return html`<span class="bar" aria-hidden="true">
    ${Object.entries(parts).map(([look, seconds]) => html`<span class=${look} style=${{ width: `${(seconds * 100) / longest}%` }} />`)}
  </span>`;
}

/** @param {{ groups: Usage[], by: string }} _ */
function Groups({ groups, by }) {
  const { title, filter } = GROUPINGS[by];
  const row = (/** @type {Usage} */ usage) =>
    html`<tr key=${usage.name}>
      <th scope="row">
        ${usage.name ? html`<a href=${viewAddress("/jobs", { [filter]: usage.name, sort: "lost" })}>${shortName(usage.name)}</a>` : "No owner"}
        <small>${by !== "job" && `${count(usage.jobs, "job")}, `}${count(usage.gpus, "GPU")} now</small>
      </th>
      <td class="wide"><${Bar} usage=${usage} longest=${Math.max(groups[0].heldSeconds, 1)} /></td>
      <td data-label="Held" class="number">${hours(usage.heldSeconds)}</td>
      <td data-label="Kept" class="number">
        ${hours(usage.keptSeconds)} <small>${shareOfHeld(usage, usage.keptSeconds)}</small>
      </td>
      <td data-label="Overhead" class="number">
        ${hours(usage.overheadSeconds)} <small>${shareOfHeld(usage, usage.overheadSeconds)}</small>
      </td>
      <td data-label="Lost" class="number">
        ${hours(usage.lostSeconds)}${usage.lowerBound && "+"} <small>${shareOfHeld(usage, usage.lostSeconds)}</small>
      </td>
      <td data-label="Lost to">
        ${causes(usage)
          .slice(0, CAUSES_IN_A_ROW)
          .map(([cause, seconds]) => html`<small>${cause} ${hours(seconds)}</small>`)}
      </td>
    </tr>`;
  return html`<div class="card flush">
      <table class="stacking" aria-label="GPU hours">
        <thead>
          <tr>
            <th>${title}</th>
            <th class="legend">
              ${[
                ["Training", "kept"],
                ["Starting", "overhead"],
                ["Stalled", "lost"],
              ].map(([look, name]) => html`<span><i class=${look} />${name}</span>`)}
            </th>
            ${["Held", "Kept", "Overhead", "Lost"].map((name) => html`<th class="number">${name}</th>`)}
            <th>Lost to</th>
          </tr>
        </thead>
        <tbody>
          ${groups.slice(0, ROWS_SHOWN).map(row)}
        </tbody>
      </table>
    </div>
    ${groups.length > ROWS_SHOWN && html`<p class="faint">These are the largest ${ROWS_SHOWN} of ${whole(groups.length)}.</p>`}`;
}

/** @param {{ view: UsageView, by: string }} _ */
const Account = ({ view: { groups, total }, by }) =>
  html`<dl class="figures">
      <${Figure} label="GPU hours held" value=${hours(total.heldSeconds)}
        >by ${count(total.jobs, "job")}, with ${count(total.gpus, "GPU")} now<//
      >
      <${Figure} label="Kept" value=${hours(total.keptSeconds)}
        >${shareOfHeld(total, total.keptSeconds)}, in steps that count<//
      >
      <${Figure} label="Overhead" value=${hours(total.overheadSeconds)}
        >${shareOfHeld(total, total.overheadSeconds)}, in starts, saves and spares<//
      >
      <${Figure} label="Lost" value=${hours(total.lostSeconds) + (total.lowerBound ? "+" : "")}>
        ${shareOfHeld(total, total.lostSeconds)}${total.lowerBound ? " or more, since some jobs show no steps" : ", to faults and idle pods"}<//
      >
    </dl>
    <nav class="tabs" aria-label="Add up by">
      ${Object.keys(GROUPINGS).map((key) => html`<a href=${changed({ by: key })} aria-current=${key === by}>By ${key}</a>`)}
    </nav>
    <${Groups} groups=${groups} by=${by} />
    ${
      total.lostSeconds > 0 &&
      html`<${Card} title="GPU hours lost, by first cause">
        <dl class="shares">
          ${causes(total).map(
            ([cause, seconds]) =>
              html`<dt>${cause}</dt>
                <dd><${Meter} kind="Stalled" share=${seconds / total.lostSeconds} /></dd>
                <dd class="number">${hours(seconds)}</dd>`,
          )}
        </dl><//
      >`
    }`;

/** @param {{ namespace: string | null }} _ */
export function GpuTime({ namespace }) {
  useTitle("GPU time");
  const feed = useJobs(namespace);
  const by = Object.hasOwn(GROUPINGS, parameter("by")) ? parameter("by") : namespace ? "owner" : "namespace";
  const view = feed.data && GROUPINGS[by].of(feed.data);
  return html`<h1>GPU time <span class="faint">of the jobs that exist</span></h1>
    <${ListState} feed=${feed} />
    ${
      view &&
      (view.groups.length
        ? html`<${Account} view=${view} by=${by} />`
        : html`<${Empty} title="No job here has held a GPU">A job counts once a pod that asks for one has a node.<//>`)
    }`;
}
