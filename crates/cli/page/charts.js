// The loss and the pace over time.

import { useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { brief, clock, unixSeconds, whole } from "./format.js";
import { Card, html } from "./parts.js";

const HEIGHT = 170;
const DARK = matchMedia("(prefers-color-scheme: dark)");

/** @typedef {{ time: number, step: number | null, value: number | null }} Sample */

/**
 * The line breaks at each fault. Every chart has the first point and the last, so that all cover the same time.
 * @param {Point[]} points @param {number[]} faults @param {(point: Point) => number | null} figure
 * @returns {Sample[]}
 */
function samples(points, faults, figure) {
  const known = points.map((point) => ({ time: unixSeconds(point.time), step: point.step, value: figure(point) }));
  const gaps = faults.map((time) => ({ time: time + 1, step: null, value: null }));
  const drawn = known.filter((it, position) => it.value !== null || position === 0 || position === known.length - 1);
  return [...drawn, ...gaps].sort((a, b) => a.time - b.time);
}

/**
 * @param {HTMLElement} holder
 * @param {{ title: string, startsAtZero: boolean, faults: () => number[] }} chart
 * @returns {uPlot.Options}
 */
function options(holder, { title, startsAtZero, faults }) {
  const colour = (/** @type {string} */ name) => getComputedStyle(holder).getPropertyValue(name);
  const axis = {
    stroke: colour("--faint"),
    font: `12px ${colour("--text-font")}`,
    grid: { stroke: colour("--border"), width: 1 },
    ticks: { show: false },
  };
  const drawFaults = (/** @type {uPlot} */ plot) => {
    plot.ctx.fillStyle = colour("--bad");
    for (const time of faults()) {
      const x = plot.valToPos(time, "x", true);
      for (let y = 0; y < plot.bbox.height; y += 8 * uPlot.pxRatio)
        plot.ctx.fillRect(x, plot.bbox.top + y, uPlot.pxRatio, 4 * uPlot.pxRatio);
    }
  };
  return {
    width: holder.clientWidth,
    height: HEIGHT,
    cursor: { y: false, sync: { key: "job" }, drag: { x: false } },
    scales: { y: startsAtZero ? { range: (_, __, highest) => [0, highest * 1.15] } : {} },
    axes: [
      {
        ...axis,
        space: 110,
        size: 26,
        values: (_, times, __, ___, apart) =>
          times.map((it) => clock(it, { withSeconds: apart < 60, withDay: apart >= 21600 })),
      },
      { ...axis, size: 48, values: (_, values) => values.map(brief) },
    ],
    series: [
      { label: "Time", value: (_, time) => (time === null ? "–" : clock(time)) },
      {
        label: title,
        stroke: colour("--accent"),
        width: 2,
        points: { size: 4, fill: colour("--accent") },
        value: (_, it) => (it === null ? "–" : brief(it)),
      },
      {
        label: "Step",
        scale: "step",
        paths: () => null,
        points: { show: false },
        value: (_, it) => (it === null ? "–" : whole(it)),
      },
    ],
    legend: { markers: { show: false } },
    hooks: { draw: [drawFaults] },
  };
}

/** @param {{ title: string, data: Sample[], faults: number[], startsAtZero?: boolean }} _ */
function Chart({ title, data, faults, startsAtZero = false }) {
  const holder = useRef(/** @type {HTMLElement | null} */ (null));
  const latestFaults = useRef(faults);
  latestFaults.current = faults;
  const [plot, setPlot] = useState(/** @type {uPlot | null} */ (null));
  const [isDark, setDark] = useState(DARK.matches);
  useEffect(() => {
    const element = /** @type {HTMLElement} */ (holder.current);
    const made = new uPlot(
      options(element, { title, startsAtZero, faults: () => latestFaults.current }),
      [[], [], []],
      element,
    );
    const sizes = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    const recolour = () => setDark(DARK.matches);
    sizes.observe(element);
    DARK.addEventListener("change", recolour);
    setPlot(made);
    return () => {
      sizes.disconnect();
      DARK.removeEventListener("change", recolour);
      made.destroy();
    };
  }, [isDark]);
  useEffect(
    () => plot?.setData([data.map((it) => it.time), data.map((it) => it.value), data.map((it) => it.step)]),
    [plot, data],
  );

  const values = data.flatMap((it) => it.value ?? []).map(brief);
  return html`<${Card} title=${title} tools=${html`<b class="latest">${values.at(-1)}</b>`}>
    <div class="chart" ref=${holder} role="img" aria-label="${title} from ${values[0]} to ${values.at(-1)}" />
  <//>`;
}

/** @param {{ page: JobPage, finer: Point[] }} _ `finer` is what a supervisor has of its pod's life */
export function Charts({ page: { job, curve }, finer }) {
  const [from, to] = [finer[0], finer[finer.length - 1]].map((point) => (point ? unixSeconds(point.time) : Infinity));
  const points = [
    ...curve.filter((it) => unixSeconds(it.time) < from),
    ...finer,
    ...curve.filter((it) => unixSeconds(it.time) > to),
  ];
  if (!points.length) {
    const why = job.hasSupervisor
      ? "No rank has made an optimizer's step yet."
      : "The job has no supervisor, so its steps are not seen.";
    return html`<${Card} title="Loss and pace"><p class="faint">${why}</p><//>`;
  }
  const faults = job.failures.flatMap((it) => (it.time ? unixSeconds(it.time) : []));
  const [loss, pace] = [
    samples(points, faults, (it) => it.loss),
    samples(points, faults, (it) => it.microsPerStep && it.microsPerStep / 1e6),
  ];
  const hasValues = (/** @type {Sample[]} */ data) => data.some((it) => it.value !== null);
  return html`<div class="charts">
    ${
      hasValues(loss)
        ? html`<${Chart} title="Loss" data=${loss} faults=${faults} />`
        : html`<${Card} title="Loss"><p class="faint">No rank's backward pass has started from a finite loss.</p><//>`
    }
    ${hasValues(pace) && html`<${Chart} title="Seconds a step" data=${pace} faults=${faults} startsAtZero />`}
  </div>`;
}
