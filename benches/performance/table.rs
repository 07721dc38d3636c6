//! The results, and whether each meets its target.

use std::cell::RefCell;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

/// A last resort. Waits that may well be long have bounds of their own.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(15 * 60);
pub const MIB: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Figure {
    Time(Duration),
    Bytes(u64),
    PerSecond(f64),
    Count(f64),
}

impl Figure {
    fn value(self) -> f64 {
        match self {
            Self::Time(time) => time.as_secs_f64(),
            Self::Bytes(bytes) => bytes as f64,
            Self::PerSecond(value) | Self::Count(value) => value,
        }
    }
}

impl From<Duration> for Figure {
    fn from(time: Duration) -> Self {
        Self::Time(time)
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.value();
        let (value, unit) = match self {
            Self::Time(_) if value >= 1.0 => (value, " s"),
            Self::Time(_) if value >= 1e-3 => (value * 1e3, " ms"),
            Self::Time(_) => (value * 1e6, " µs"),
            Self::Bytes(MIB..) => (value / MIB as f64, " MiB"),
            Self::Bytes(_) => (value, " B"),
            Self::PerSecond(_) => (value, "/s"),
            Self::Count(_) => (value, ""),
        };
        write!(out, "{}{unit}", rounded(value))
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    TimesLess(f64),
    TimesMore(f64),
    /// A multiple of the baseline.
    AtMostTimes(f64),
    AtLeastTimes(f64),
    AtMost(Figure),
}

impl Target {
    /// `None` if that takes a baseline and there is none.
    fn is_met(self, ours: f64, baseline: Option<f64>) -> Option<bool> {
        Some(match self {
            Self::TimesLess(times) => ours * times <= baseline?,
            Self::TimesMore(times) | Self::AtLeastTimes(times) => ours >= baseline? * times,
            Self::AtMostTimes(times) => ours <= baseline? * times,
            Self::AtMost(limit) => ours <= limit.value(),
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimesLess(times) => write!(out, "{times}× less"),
            Self::TimesMore(times) => write!(out, "{times}× more"),
            Self::AtMostTimes(times) => write!(out, "at most {times}×"),
            Self::AtLeastTimes(times) => write!(out, "at least {times}×"),
            Self::AtMost(limit) => write!(out, "at most {limit}"),
        }
    }
}

pub struct Row {
    measure: String,
    ours: Figure,
    baseline: Option<(String, Figure)>,
    target: Option<Target>,
}

pub fn row(measure: impl Into<String>, ours: impl Into<Figure>) -> Row {
    Row { measure: measure.into(), ours: ours.into(), baseline: None, target: None }
}

impl Row {
    pub fn against(self, name: &str, figure: impl Into<Figure>) -> Self {
        self.beside(name, Some(figure))
    }

    /// For a baseline that may not have been measured.
    pub fn beside(self, name: &str, figure: Option<impl Into<Figure>>) -> Self {
        Self { baseline: figure.map(|figure| (name.into(), figure.into())), ..self }
    }

    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    fn cells(&self) -> [String; 6] {
        let (ours, theirs) =
            (self.ours.value(), self.baseline.as_ref().map(|(_, figure)| figure.value()));
        let ratio = theirs.map(|theirs| ours / theirs).filter(|ratio| ratio.is_normal());
        let ratio = ratio.map(|ratio| match self.target {
            Some(Target::AtMostTimes(_) | Target::AtLeastTimes(_)) => {
                format!("{}×", rounded(ratio))
            }
            _ if ratio < 1.0 => format!("{}× less", rounded(ratio.recip())),
            _ => format!("{}× more", rounded(ratio)),
        });
        let result = self.target.map(|target| match target.is_met(ours, theirs) {
            Some(true) => "met".into(),
            Some(false) => "MISS".into(),
            None => "no baseline".into(),
        });
        [
            Some(self.measure.clone()),
            Some(self.ours.to_string()),
            self.baseline.as_ref().map(|(name, figure)| format!("{figure} ({name})")),
            ratio,
            self.target.map(|target| target.to_string()),
            result,
        ]
        .map(Option::unwrap_or_default)
    }
}

const FAILED: &str = "FAILED";

pub struct Table {
    started: Instant,
    rows: RefCell<Vec<[String; 6]>>,
}

impl Table {
    pub fn new() -> Self {
        Self { started: Instant::now(), rows: RefCell::default() }
    }

    pub fn progress(&self, message: &str) {
        eprintln!("[{:>4} s] {message}", self.started.elapsed().as_secs());
    }

    /// Shows the row at once too, so that an interrupted run isn't lost.
    pub fn add(&self, row: Row) {
        let cells = row.cells();
        self.progress(cells.join(" | ").trim_end_matches([' ', '|']));
        self.rows.borrow_mut().push(cells);
    }

    /// Turns a panic or a hang of `work` into a row, so that the run goes on.
    pub async fn attempt<T>(&self, what: &str, work: impl Future<Output = T>) -> Option<T> {
        let work = AssertUnwindSafe(Box::pin(work)).catch_unwind();
        let outcome = tokio::time::timeout(LONGEST_ATTEMPT, work).await.ok().and_then(Result::ok);
        if outcome.is_none() {
            self.progress(&format!("{what} {FAILED}"));
            self.rows.borrow_mut().push([what, "", "", "", "", FAILED].map(String::from));
        }
        outcome
    }

    pub fn has_failures(&self) -> bool {
        self.rows.borrow().iter().any(|[.., result]| result == FAILED)
    }

    pub fn markdown(&self) -> String {
        let mut rows = self.rows.borrow().clone();
        rows.insert(
            0,
            ["measure", "quotaview", "baseline", "ratio", "target", "result"].map(String::from),
        );
        let widths: [usize; 6] = std::array::from_fn(|column| {
            rows.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0)
        });
        rows.insert(1, widths.map(|width| "-".repeat(width)));
        let line = |cells: &[String; 6]| {
            let padded = cells.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} "));
            padded.collect::<String>() + "|"
        };
        rows.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

/// Three significant digits, or all that stand before the point.
fn rounded(value: f64) -> String {
    match value {
        _ if value >= 100.0 || value.fract() == 0.0 => grouped(value.round() as usize),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

pub fn grouped(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
