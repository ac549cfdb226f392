//! `status.steps.curve`: a coarse history of the steps, the pace and the loss, which outlives the job's pods.
//!
//! It is one string, so that it costs the operator little memory and takes few lines of a job's YAML.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use crate::seconds_of_micros;

const MOST_POINTS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    pub time: Timestamp,
    pub step: i64,
    pub micros_per_step: Option<u64>,
    pub loss: Option<f32>,
}

impl Point {
    fn read(text: &str) -> Option<Point> {
        let [time, step, pace, loss] = Vec::from_iter(text.split_whitespace()).try_into().ok()?;
        Some(Point {
            time: Timestamp::from_second(time.parse().ok()?).ok()?,
            step: step.parse().ok()?,
            micros_per_step: pace.parse().ok().map(|seconds: f64| (seconds * 1e6).round() as u64),
            loss: loss.parse().ok().filter(|loss: &f32| loss.is_finite()),
        })
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pace = self.micros_per_step.map_or("-".into(), seconds_of_micros);
        let loss = self.loss.map_or("-".into(), |loss| format!("{loss:.3e}"));
        write!(f, "{} {} {pace} {loss}", self.time.as_second(), self.step)
    }
}

/// Oldest first.
pub fn read(curve: &str) -> Vec<Point> {
    curve.split(',').filter_map(Point::read).collect()
}

/// The curve always ends in the latest point. To make room, the point with the closest neighbours goes.
pub fn extended(curve: &str, point: Point) -> String {
    let mut points = read(curve);
    points.retain(|earlier| earlier.time.as_second() < point.time.as_second());
    let apart = |a: &Point, b: &Point| b.time.as_second() - a.time.as_second();
    points.push(point);
    while points.len() > MOST_POINTS {
        let closest = (1..points.len() - 1).min_by_key(|at| apart(&points[at - 1], &points[at + 1]));
        points.remove(closest.unwrap_or(0));
    }
    Vec::from_iter(points.iter().map(Point::to_string)).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64, step: i64) -> Point {
        Point { time: Timestamp::constant(second, 0), step, micros_per_step: None, loss: None }
    }

    #[test]
    fn the_stored_form_is_read() {
        let stored = "1800000000 4120 0.0213 3.125e-1, 1800000030 4200 - -";
        let first = Point { micros_per_step: Some(21_300), loss: Some(0.3125), ..at(1_800_000_000, 4120) };
        assert_eq!(read(stored), [first, at(1_800_000_030, 4200)]);
        assert_eq!(extended(&extended("", first), at(1_800_000_030, 4200)), stored);
        assert_eq!(read("1 2, x 1 1 1, 5 6 - NaN"), [at(5, 6)]);
    }

    #[test]
    fn a_long_life_is_covered_evenly_from_its_first_point_to_its_last() {
        let curve = (0..=2000).fold(String::new(), |curve, step| extended(&curve, at(step * 30, step)));
        let steps = Vec::from_iter(read(&curve).iter().map(|point| point.step));
        assert_eq!((steps.len(), steps[0], steps[MOST_POINTS - 1]), (MOST_POINTS, 0, 2000));
        assert!(steps.windows(2).all(|pair| pair[1] - pair[0] <= 100), "{steps:?}");
    }
}
