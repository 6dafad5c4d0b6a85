//! `report.html`: one file that needs no network, and whose findings read without scripts.

use super::shown;
use super::templates::render;
use crate::diagnosis::Report;
use crate::diagnosis::compare::Comparison;
use crate::diagnosis::places::Place;
use crate::view::Scene;
use crate::view::charts::{self, Plot};
use crate::view::timeline::Timeline;
use anyhow::Result;
use base64::Engine;
use serde::Serialize;
use serde_json::json;

const STYLE: &str = include_str!("../../templates/report.css");
const SCRIPTS: [&str; 4] = [
    include_str!("../../templates/model.js"),
    include_str!("../../templates/draw.js"),
    include_str!("../../templates/timeline.js"),
    include_str!("../../templates/page.js"),
];

/// What every page has. The template marks these four as safe.
#[derive(Serialize)]
struct Assets {
    style: &'static str,
    script: String,
    /// JSON with no `<`, so that no name can end its script element.
    timelines: String,
    picture: String,
}

fn assets(timelines: &[Timeline], png: &[u8]) -> Result<Assets> {
    let timelines = serde_json::to_string(timelines)?.replace('<', "\\u003c");
    Ok(Assets {
        style: STYLE,
        script: SCRIPTS.concat(),
        timelines,
        picture: base64::engine::general_purpose::STANDARD.encode(png),
    })
}

/// A plot as SVG paths in a box of 1000 by 100.
fn drawn(plot: &Plot) -> serde_json::Value {
    let (from, to, top) = plot.bounds();
    let path = |points: &[(f64, Option<f64>)]| {
        let point = |(x, y): &(f64, Option<f64>)| {
            format!("{:.1},{:.1}", 1e3 * (x - from) / (to - from), 99.0 - 98.0 * y.unwrap_or(0.0) / top)
        };
        let known = points.split(|(_, y)| y.is_none()).filter(|known| !known.is_empty());
        known.map(|known| format!("M{}h0", known.iter().map(point).collect::<Vec<_>>().join(" "))).collect::<String>()
    };
    let series: Vec<_> =
        plot.series.iter().map(|series| json!({ "label": series.label, "path": path(&series.points) })).collect();
    json!({ "heading": plot.heading, "from": plot.x.words(from), "to": plot.x.words(to), "top": plot.y.words(top), "series": series })
}

pub fn page(scene: &Scene, timeline: Option<Timeline>, png: &[u8]) -> Result<String> {
    let report = &scene.diagnosis.report;
    let context = json!({
        "report": report,
        "findings": shown::findings(report),
        "sampled": report.sampled.iter().map(Place::in_words).collect::<Vec<_>>(),
        "cured": report.leader().map(|lead| lead.code),
        "has_timeline": timeline.is_some(),
        "iterations": charts::iterations(report).as_ref().map(drawn),
        "heat_map": scene.heat_map(),
        "board": charts::board(scene.run.trace).iter().map(drawn).collect::<Vec<_>>(),
        "assets": assets(timeline.as_slice(), png)?,
    });
    render("report.html", &context)
}

pub fn comparison(comparison: &Comparison, timelines: &[Timeline], png: &[u8], command: &str) -> Result<String> {
    let side =
        |name: &str, report: &Report| json!({ "name": name, "report": report, "findings": shown::findings(report) });
    let sides = [side("Before", &comparison.before), side("After", &comparison.after)];
    render(
        "compare.html",
        &json!({ "comparison": comparison, "sides": sides, "command": command, "has_timeline": !timelines.is_empty(), "assets": assets(timelines, png)? }),
    )
}
