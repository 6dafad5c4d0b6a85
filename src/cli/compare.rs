//! `trace-lens compare`.

use super::Failures;
use super::inputs::{Reading, share, stem};
use super::output::{Files, Formats, print};
use super::progress::Progress;
use crate::analysis::Analysis;
use crate::diagnosis::compare::{Outcome, compare};
use crate::diagnosis::{Diagnosis, Report, diagnose};
use crate::report::{self, terminal::Screen};
use crate::trace::{Names, Trace, words};
use crate::view::{Scene, picture};
use anyhow::{Context, Result, ensure};
use std::io::Read;
use std::path::{Path, PathBuf};

/// Say what changed between two runs, and why
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trace-lens compare alone.sqlite together.sqlite
  trace-lens compare baseline/report.json run.sqlite --fail-if-slower 5%")]
pub struct Args {
    /// Anything that `analyze` reads, or a saved report.json
    before: PathBuf,
    /// The same, of the other run
    after: PathBuf,
    /// The folder for the reports [default: BEFORE-vs-AFTER-report]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    formats: Formats,
    /// Exit with status 1 if AFTER is slower by more than this, and by more than noise
    #[arg(long, value_name = "N%", value_parser = share)]
    fail_if_slower: Option<f64>,
    #[command(flatten)]
    reading: Reading,
}

enum Side {
    Saved(Box<Report>),
    Recorded(Box<Trace>),
}

/// The report in a file, or in the folder that `analyze` wrote, if that is what `path` is.
fn saved(path: &Path) -> Result<Option<Report>> {
    let path = if path.join("report.json").is_file() { path.join("report.json") } else { path.to_owned() };
    let mut head = Vec::new();
    if path.is_file() {
        std::fs::File::open(&path)?.take(4096).read_to_end(&mut head)?;
    }
    if !crate::read::decode(&head).trim_start().starts_with('{') {
        return Ok(None);
    }
    Report::from_json(&crate::read::decode(&std::fs::read(&path)?))
}

fn side(path: &PathBuf, reading: &Reading) -> Result<Side> {
    let Some(report) = saved(path).with_context(|| path.display().to_string())? else {
        return Ok(Side::Recorded(reading.read(std::slice::from_ref(path))?.into()));
    };
    ensure!(
        !reading.is_anonymous() || report.command.contains("--anonymize"),
        "{}: a saved report cannot be anonymized; make it with `analyze --anonymize`",
        path.display()
    );
    Ok(Side::Saved(report.into()))
}

pub fn run(args: &Args) -> Result<Failures> {
    let progress = Progress::new(3);
    progress.stage("reading");
    let inputs = [args.before.clone(), args.after.clone()];
    let sides = [side(&args.before, &args.reading)?, side(&args.after, &args.reading)?];
    let mut names = Names::default();
    let mut runs: Vec<Option<(Analysis, Diagnosis)>> = Vec::new();
    let mut reports = Vec::new();
    progress.stage("replaying");
    for (side, input) in sides.iter().zip(&inputs) {
        match side {
            Side::Saved(report) => reports.push(Report::clone(report)),
            Side::Recorded(trace) => {
                names.hide_like(&trace.names);
                let run = Analysis::new(trace)?;
                let diagnosis =
                    diagnose(&run, args.reading.command("analyze", std::slice::from_ref(input), &trace.names));
                reports.push(diagnosis.report.clone());
                runs.push(Some((run, diagnosis)));
            }
        }
        runs.resize_with(reports.len(), || None);
    }
    let comparison = compare(reports.remove(0), reports.remove(0));

    ensure!(
        args.fail_if_slower.is_none() || comparison.outcome != Outcome::Unknown,
        "--fail-if-slower cannot be judged: {} or {} holds no GPU work or iterations to time. Compare traces or timestamps",
        args.before.display(),
        args.after.display()
    );
    let folder = args.out.clone().or_else(|| {
        (!args.formats.json).then(|| format!("{}-vs-{}-report", stem(&args.before), stem(&args.after)).into())
    });
    let mut footer = String::new();
    if let Some(folder) = folder {
        progress.stage("drawing");
        let scenes = [0, 1].map(|side| runs[side].as_ref().map(|(run, diagnosis)| Scene::as_recorded(run, diagnosis)));
        let timelines: Vec<_> = scenes
            .iter()
            .zip(["Before", "After"])
            .filter_map(|(scene, title)| scene.as_ref()?.timeline(title, 2))
            .collect();
        let picture = picture::comparison(&comparison, scenes.each_ref().map(Option::as_ref));
        let (png, command) = (report::picture::png(&picture)?, args.reading.command("compare", &inputs, &names));
        let files = Files {
            html: report::html::comparison(&comparison, &timelines, &png, &command)?,
            svg: args.formats.svg.then(|| report::picture::svg(&picture)).transpose()?,
            post: report::markdown::comparison(&comparison, &command)?,
            json: report::json(&comparison)?,
            png,
        };
        footer = files.write(&folder, &[inputs.clone(), inputs.map(|input| input.join("report.json"))].concat())?;
    }
    drop(progress);
    print(&if args.formats.json {
        report::json(&comparison)?
    } else {
        Screen::of_stdout().comparison(&comparison, &footer)
    })?;
    let exceeded =
        args.fail_if_slower.filter(|limit| comparison.outcome == Outcome::Slower && comparison.change_share > *limit);
    Ok(exceeded
        .map(|limit| {
            format!(
                "AFTER is {} slower, over the limit of {}",
                words::percent(comparison.change_share),
                words::percent(limit)
            )
        })
        .into_iter()
        .collect())
}
