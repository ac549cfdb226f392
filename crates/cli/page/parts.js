// What several views are made of.

import htm from "htm";
import { h } from "preact";
import { useEffect } from "preact/hooks";
import { clock } from "./format.js";

export const html = htm.bind(h);

/** @typedef {import("preact").ComponentChildren} Children */

/** Each tone has a shape as well as a colour. @type {Record<Tone, string>} */
const SHAPES = {
  good: "M3 1.5 10.5 6 3 10.5Z",
  busy: "M6 1 11.5 10.5H.5Z",
  bad: "M2.8 1.2 6 4.4l3.2-3.2 1.6 1.6L7.6 6l3.2 3.2-1.6 1.6L6 7.6l-3.2 3.2-1.6-1.6L4.4 6 1.2 2.8Z",
  done: "M4.6 10.4.6 6.4l1.6-1.6 2.4 2.4 5.2-5.2 1.6 1.6Z",
  idle: "M6 1a5 5 0 1 0 0 10A5 5 0 0 0 6 1Zm0 2a3 3 0 1 1 0 6 3 3 0 0 1 0-6Z",
};

/** @param {{ tone: Tone }} _ */
const Shape = ({ tone }) =>
  html`<svg class="shape" viewBox="0 0 12 12" aria-hidden="true"><path d=${SHAPES[tone]} /></svg>`;

/** @param {{ tone: Tone, children: Children }} _ */
export const Badge = ({ tone, children }) =>
  html`<span class="badge ${tone}"><${Shape} tone=${tone} />${children}</span>`;

/** @param {{ tone: Tone, title: string, children?: Children }} _ */
export const Notice = ({ tone, title, children }) =>
  html`<div class="notice ${tone}">
    <${Shape} tone=${tone} />
    <div><strong>${title}</strong> ${children}</div>
  </div>`;

/** The figure stands beside it as text. @param {{ share: number, kind?: string }} _ */
export const Meter = ({ share, kind = "" }) =>
  html`<span class="meter" aria-hidden="true"><span class=${kind} style=${{ width: `${share * 100}%` }} /></span>`;

/** @param {{ label: string, value: string, children?: Children }} _ */
export const Figure = ({ label, value, children }) =>
  html`<div class="figure">
    <dt>${label}</dt>
    <dd><b>${value}</b><span class="faint">${children}</span></dd>
  </div>`;

/** @param {{ title: string, tools?: Children, children: Children }} _ */
export const Card = ({ title, tools, children }) =>
  html`<section class="card" aria-label=${title}>
    <header>
      <h2>${title}</h2>
      ${tools}
    </header>
    ${children}
  </section>`;

/** @param {{ title: string, children?: Children }} _ */
export const Empty = ({ title, children }) =>
  html`<div class="empty">
    <h2>${title}</h2>
    <p>${children}</p>
  </div>`;

/** @param {{ label: string, value: string, options: string[][], onChoice: (value: string) => void }} _ */
export const Choice = ({ label, value, options, onChoice }) =>
  html`<select aria-label=${label} onChange=${(/** @type {Event} */ event) => onChoice(valueOf(event))}>
    ${options.map(([key, text]) => html`<option key=${key} value=${key} selected=${key === value}>${text}</option>`)}
  </select>`;

/** The value of the field that an event came from. @param {Event} event */
export const valueOf = (event) => /** @type {HTMLInputElement} */ (event.currentTarget).value;

/** @param {string} title */
export function useTitle(title) {
  useEffect(() => void (document.title = `${title} · training-operator`), [title]);
}

/** What is wrong, and what cures it. @type {Record<Trouble["kind"], [string, string]>} */
const TROUBLES = {
  unreachable: ["The cluster cannot be reached.", "Check your network or VPN. This page tries again by itself."],
  unauthorized: ["The cluster does not accept your credentials.", "Log in again, and this page takes up the new ones."],
  forbidden: ["You lack a right.", "This page goes on as soon as an administrator grants it."],
  operatorUnknown: ["The operator could not be found.", "Name its namespace above."],
  other: ["This cannot be shown.", ""],
  noToken: ["This page needs its token.", "Open the address that kubectl train ui printed when it started."],
  noServer: ["The page's server does not answer.", "Run kubectl train ui again."],
};

/** Says what keeps a feed's data away or out of date. @param {{ feed: Snapshot<unknown> }} _ */
export function FeedState({ feed: { data, time, trouble } }) {
  if (!trouble) return data ? null : html`<p class="loading" role="status">Waiting for the cluster…</p>`;
  const [title, cure] = TROUBLES[trouble.kind];
  return html`<div role="alert">
    <${Notice} tone="bad" title=${title}>
      ${cure} ${data ? ` What you see is from ${clock(time)}.` : ""}
      ${trouble.message && trouble.kind !== "operatorUnknown" && html`<pre>${trouble.message}</pre>`}
    <//>
  </div>`;
}
