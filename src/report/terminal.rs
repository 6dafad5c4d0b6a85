//! The diagnosis on a terminal: one screen, wrapped to its width, in colour only where that is wanted.

use crate::causes::{Code, Confidence};
use crate::diagnosis::Report;
use crate::diagnosis::compare::Comparison;
use crate::diagnosis::report::{NoteKind, Verdict};
use crate::trace::{printable, words};
use anstyle::{AnsiColor, Style};
use std::io::IsTerminal;

pub struct Screen {
    width: usize,
    height: usize,
    colour: bool,
}

/// A paragraph, and how late it gives way when the screen is full: 0 never does.
struct Paragraph {
    rank: u8,
    lines: Vec<String>,
}

impl Screen {
    pub fn of_stdout() -> Self {
        let is_terminal = std::io::stdout().is_terminal();
        let size = terminal_size::terminal_size().filter(|_| is_terminal);
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let figure = |name, measured: Option<u16>, otherwise| {
            variable(name).and_then(|value| value.parse().ok()).or(measured.map(usize::from)).unwrap_or(otherwise)
        };
        Self {
            width: figure("COLUMNS", size.map(|size| size.0.0), 80).clamp(30, 120),
            height: figure("LINES", size.map(|size| size.1.0), 40).clamp(20, 50),
            colour: is_terminal && variable("NO_COLOR").is_none() && variable("TERM").is_none_or(|term| term != "dumb"),
        }
    }

    pub fn wrap(&self, text: &str, first: &str, rest: &str) -> Vec<String> {
        let options = textwrap::Options::new(self.width)
            .initial_indent(first)
            .subsequent_indent(rest)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::wrap(&printable(text), options).into_iter().map(String::from).collect()
    }

    /// One row of a list of codes, each with its description.
    pub fn entry(&self, code: &str, about: &str) -> String {
        self.wrap(about, &format!("{code:19}"), &" ".repeat(19)).join("\n")
    }

    /// A command that still runs when its lines are pasted.
    fn command(&self, command: &str) -> Vec<String> {
        let lines = Self { width: self.width - 2, ..*self }.wrap(command, "  ", "    ");
        lines.join(" \\\n").lines().map(String::from).collect()
    }

    fn styled(&self, text: &str, style: Style) -> String {
        if self.colour { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }

    pub fn bold(&self, text: &str) -> String {
        self.styled(text, Style::new().bold())
    }

    fn paragraph(&self, rank: u8, text: &str, indent: &str, style: Style) -> Paragraph {
        let lines = self.wrap(text, indent, if indent.is_empty() { "" } else { "  " });
        Paragraph { rank, lines: lines.iter().map(|line| self.styled(line, style)).collect() }
    }

    /// Leaves out the least important paragraphs until the rest fit above `footer` and the prompt.
    fn fill(&self, mut paragraphs: Vec<Paragraph>, footer: &str) -> String {
        let footer = self.wrap(footer, "", "");
        while paragraphs.iter().map(|one| one.lines.len()).sum::<usize>() + footer.len() + 2 > self.height {
            let Some(last) =
                (0..paragraphs.len()).filter(|at| paragraphs[*at].rank > 0).max_by_key(|at| paragraphs[*at].rank)
            else {
                break;
            };
            paragraphs.remove(last);
        }
        let mut lines: Vec<String> =
            paragraphs.into_iter().flat_map(|one| one.lines).chain([String::new()]).chain(footer).collect();
        lines.dedup_by(|a, b| a.is_empty() && b.is_empty());
        lines.join("\n").trim_end().to_owned() + "\n"
    }

    /// `lead` is the finding that gets the most room.
    pub fn diagnosis(&self, report: &Report, lead: Option<usize>, footer: &str) -> String {
        let (plain, bold, dim) = (Style::new(), Style::new().bold(), Style::new().dimmed());
        let (word, colour) = match report.verdict {
            Verdict::Stalled => ("stalled", AnsiColor::Red),
            Verdict::GpuBound => ("gpu-bound", AnsiColor::Green),
            Verdict::Inconclusive => ("inconclusive", AnsiColor::Yellow),
        };
        let blank = |rank| Paragraph { rank, lines: vec![String::new()] };
        let mut all =
            vec![self.paragraph(0, &format!("{word}: {}", report.headline), "", bold.fg_color(Some(colour.into())))];
        all.extend(
            report.summary.iter().map(|line| self.paragraph(if lead.is_some() { 3 } else { 1 }, line, "", plain)),
        );
        let others = (0..report.findings.len()).filter(|index| Some(*index) != lead);
        for index in lead.into_iter().chain(others) {
            let (finding, is_lead) = (&report.findings[index], Some(index) == lead);
            let doubt = match finding.confidence {
                Confidence::High => "",
                Confidence::Medium => " · inferred",
                Confidence::Low => " · low confidence",
            };
            let price = format!("{} · {}{doubt}", finding.code, report.worth(finding));
            let room =
                self.width.checked_sub(finding.title.chars().count() + price.chars().count()).filter(|room| *room >= 2);
            let lines = match room {
                Some(room) => vec![format!("{}{}{price}", self.bold(&finding.title), " ".repeat(room))],
                None => [self.paragraph(0, &finding.title, "", bold).lines, self.wrap(&price, "  ", "  ")].concat(),
            };
            all.extend([blank(if is_lead { 0 } else { 4 }), Paragraph { rank: if is_lead { 0 } else { 2 }, lines }]);
            let is_minor = finding.saving_s.is_some_and(|saving| {
                saving < 0.1 * report.run.steady_s || finding.code == Code::FirstUse && saving < 1.0
            }) && finding.saving_after_others_s.is_none();
            let rank = |place: usize| if is_lead { [0, 1, 3][place.min(2)] } else { [5, 6, 7][place.min(2)] };
            if is_lead || !is_minor {
                all.extend(
                    finding
                        .evidence
                        .iter()
                        .enumerate()
                        .map(|(place, line)| self.paragraph(rank(place), line, "  ", plain)),
                );
                all.extend(finding.advice.iter().enumerate().map(|(place, line)| {
                    self.paragraph(rank(place), line, if place == 0 { "  Fix: " } else { "  " }, plain)
                }));
            }
        }
        all.push(blank(4));
        for note in &report.notes {
            let (rank, label) = match note.kind {
                NoteKind::Warning => (1, "Warning: "),
                NoteKind::Suspect => (2, ""),
                NoteKind::NotChecked | NoteKind::Reading => (8, "Note: "),
                NoteKind::RareStall | NoteKind::Distortion | NoteKind::Observation => (3, "Note: "),
            };
            all.push(self.paragraph(rank, &format!("{label}{}", note.text), "- ", if rank == 8 { dim } else { plain }));
        }
        if let Some(command) = &report.record_next {
            all.push(Paragraph {
                rank: 0,
                lines: [vec!["For a fuller answer, record this:".to_owned()], self.command(command)].concat(),
            });
        }
        self.fill(all, footer)
    }

    pub fn comparison(&self, comparison: &Comparison, footer: &str) -> String {
        let plain = Style::new();
        let mut all = vec![self.paragraph(0, &comparison.headline, "", plain.bold())];
        all.extend(comparison.summary.iter().map(|line| self.paragraph(1, line, "", plain)));
        all.push(Paragraph { rank: 0, lines: vec![String::new()] });
        for part in &comparison.parts {
            let change = format!("{}{}", if part.change_s > 0.0 { "+" } else { "" }, words::time_s(part.change_s));
            all.push(Paragraph { rank: 2, lines: self.wrap(&part.what, &format!("{change:>10}  "), &" ".repeat(12)) });
        }
        all.extend(
            comparison.warnings.iter().map(|warning| self.paragraph(0, &format!("Warning: {warning}"), "- ", plain)),
        );
        self.fill(all, footer)
    }
}
