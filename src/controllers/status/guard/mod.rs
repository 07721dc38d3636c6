//! Notices a write fight and keeps us out of it. No I/O: time is an argument.
//!
//! A default Karmada install answers each status write by putting back the sum of the member
//! clusters' quotas. Its webhook can cause the same sight, but then a binding changes to match. So
//! a suspect write counts only if it is still unexplained a moment later, and while there is doubt,
//! all quotas together get only a few writes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::ledger::{Key, Resources, StoredStatus};

/// How long a binding gets to explain a suspect write, and how long ours must last to be trusted.
const SETTLE: Duration = Duration::from_secs(1);
const QUIET: Duration = Duration::from_secs(2);
/// An overwrite later than this after our write isn't an answer to it.
const ANSWER_WINDOW: Duration = Duration::from_secs(10);
const STRIKE_LIFE: Duration = Duration::from_secs(60);
const STRIKES_TO_STAND_DOWN: usize = 5;
/// Nothing else restores a nonzero member sum, and if it is too high it passes for a reservation,
/// so there will be few writes to learn from.
const STRIKES_FOR_MEMBER_SUM: usize = 3;
const PROBE_PERIOD: Duration = Duration::from_secs(5 * 60);
const DOUBT: Mode = Mode::Doubting { first_writes: 4, repairs: 8 };

/// A quota's `overallUsed` and its computed usage, by key.
pub struct Reading {
    pub stored: Resources,
    pub computed: Resources,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Turn {
    Proceed,
    Wait(Duration),
    /// This quota was the last straw.
    StoodDown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Trusting,
    /// With the writes that are left.
    Doubting {
        first_writes: u8,
        repairs: u8,
    },
    StoodDown {
        next_probe: Instant,
    },
}

/// Our run of writes to one quota that nobody has undone.
struct Attempt {
    replaced: Resources,
    written: Resources,
    first: Instant,
    last: Instant,
    /// Whether it repaired an overwrite.
    is_repair: bool,
    /// Whether it used up one of the few writes that doubt or standing down allows.
    was_rationed: bool,
}

struct Suspect {
    value: Resources,
    seen: Instant,
    restores_member_sum: bool,
}

pub struct Guard {
    mode: Mode,
    /// Whether any write has lasted since the start or the last fight.
    proven: bool,
    attempts: HashMap<Key, Attempt>,
    suspects: HashMap<Key, Suspect>,
    /// When each quota was found to be overwritten, until it is repaired.
    overwritten: HashMap<Key, Instant>,
    last_overwrite: Option<Instant>,
    strikes: Vec<Instant>,
}

impl Default for Guard {
    fn default() -> Self {
        Self {
            mode: DOUBT,
            proven: false,
            attempts: HashMap::new(),
            suspects: HashMap::new(),
            overwritten: HashMap::new(),
            last_overwrite: None,
            strikes: Vec::new(),
        }
    }
}

impl Guard {
    pub fn has_stood_down(&self) -> bool {
        matches!(self.mode, Mode::StoodDown { .. })
    }

    pub fn saw_foreign_write(
        &mut self,
        key: &Key,
        before: &StoredStatus,
        after: &StoredStatus,
        computed: &Resources,
        now: Instant,
    ) {
        let (old, value) = (before.used_by_value(), after.used_by_value());
        let attempt = self.attempts.get(key);
        // The watch can show our own write before its answer has come.
        let is_ours =
            attempt.is_some_and(|attempt| attempt.replaced == old && attempt.written == value);
        let is_member_sum = value == after.member_sum;
        let is_reverted = attempt.is_some_and(|attempt| attempt.replaced == value)
            && !computed.excess_over(&value).is_empty();
        if is_ours || value == old || value == *computed || !(is_member_sum || is_reverted) {
            return;
        }
        let restores_member_sum =
            is_member_sum && !value.is_empty() && before.member_sum == after.member_sum;
        self.suspects.insert(key.clone(), Suspect { value, seen: now, restores_member_sum });
        if self.mode == Mode::Trusting {
            self.mode = DOUBT;
        }
    }

    /// Settles any suspicion about this quota.
    pub fn judge(&mut self, key: &Key, reading: &Reading, now: Instant) -> Turn {
        let Some(suspect) = self.suspects.get(key) else {
            return Turn::Proceed;
        };
        let is_explained = reading.stored != suspect.value || reading.stored == reading.computed;
        if !is_explained && now < suspect.seen + SETTLE {
            return Turn::Wait(suspect.seen + SETTLE - now);
        }
        let restores_member_sum = suspect.restores_member_sum;
        self.suspects.remove(key);
        if is_explained {
            return Turn::Proceed;
        }
        self.overwritten.insert(key.clone(), now);
        self.last_overwrite = Some(now);
        // One overwrite may be an accident. An overwritten repair is not.
        let strikes = match self.attempts.remove(key) {
            Some(_) if restores_member_sum => STRIKES_FOR_MEMBER_SUM,
            Some(attempt) => attempt.is_repair.into(),
            None => 0,
        };
        self.strikes.extend(std::iter::repeat_n(now, strikes));
        if self.has_stood_down() || self.strikes.len() < STRIKES_TO_STAND_DOWN {
            return Turn::Proceed;
        }
        *self =
            Self { mode: Mode::StoodDown { next_probe: now + PROBE_PERIOD }, ..Self::default() };
        Turn::StoodDown
    }

    pub fn may_write(&self, key: &Key, now: Instant) -> bool {
        match self.mode {
            Mode::Trusting => true,
            Mode::Doubting { repairs, .. } if self.overwritten.contains_key(key) => repairs > 0,
            Mode::Doubting { first_writes, .. } => first_writes > 0 || self.is_lasting(key),
            Mode::StoodDown { next_probe } => now >= next_probe,
        }
    }

    /// Whether a write to this quota stands, so that an overwrite of it would be seen at once.
    fn is_lasting(&self, key: &Key) -> bool {
        self.last_overwrite.is_none() && self.suspects.is_empty() && self.attempts.contains_key(key)
    }

    /// Books a write of `written` over `replaced`, if one is allowed.
    pub fn begin_write(
        &mut self,
        key: &Key,
        replaced: Resources,
        written: Resources,
        now: Instant,
    ) -> bool {
        if !self.may_write(key, now) {
            return false;
        }
        let is_repair = self.overwritten.remove(key).is_some();
        let was_rationed =
            self.mode != Mode::Trusting && (self.has_stood_down() || !self.is_lasting(key));
        match &mut self.mode {
            Mode::Doubting { repairs, .. } if is_repair => *repairs -= 1,
            Mode::Doubting { first_writes, .. } if was_rationed => *first_writes -= 1,
            Mode::StoodDown { next_probe } => *next_probe = now + PROBE_PERIOD,
            _ => {}
        }
        let first = self.attempts.get(key).map_or(now, |attempt| attempt.first);
        self.attempts.insert(
            key.clone(),
            Attempt { replaced, written, first, last: now, is_repair, was_rationed },
        );
        true
    }

    /// A write that wasn't stored shows nothing, and costs nothing.
    pub fn write_failed(&mut self, key: &Key) {
        let Some(attempt) = self.attempts.remove(key).filter(|attempt| attempt.was_rationed) else {
            return;
        };
        if attempt.is_repair {
            self.overwritten.insert(key.clone(), attempt.last);
        }
        match &mut self.mode {
            Mode::Doubting { repairs, .. } if attempt.is_repair => *repairs += 1,
            Mode::Doubting { first_writes, .. } => *first_writes += 1,
            Mode::StoodDown { next_probe } => *next_probe = attempt.last + ANSWER_WINDOW,
            Mode::Trusting => {}
        }
    }

    pub fn forget(&mut self, key: &Key) {
        self.suspects.remove(key);
        self.overwritten.remove(key);
    }

    /// Lets time pass. Returns whether a quota that was turned away should try again.
    pub fn review(&mut self, now: Instant) -> bool {
        self.strikes.retain(|strike| now < *strike + STRIKE_LIFE);
        self.overwritten.retain(|_, found| now < *found + STRIKE_LIFE);
        self.attempts.retain(|key, attempt| {
            now < attempt.last + ANSWER_WINDOW || self.suspects.contains_key(key)
        });
        self.last_overwrite = self.last_overwrite.filter(|last| now < *last + QUIET);
        let is_calm = self.last_overwrite.is_none()
            && !self.suspects.keys().any(|key| self.attempts.contains_key(key));
        let has_lasted = |time| self.attempts.values().any(|attempt| now >= attempt.first + time);
        match self.mode {
            Mode::Doubting { first_writes, .. } if is_calm => {
                let is_false_alarm =
                    self.proven && self.suspects.is_empty() && self.strikes.is_empty();
                if is_false_alarm || has_lasted(SETTLE) {
                    (self.mode, self.proven) = (Mode::Trusting, true);
                } else if first_writes == 0 && self.attempts.is_empty() {
                    // Nothing is under way that could end the doubt.
                    self.mode = DOUBT;
                }
            }
            Mode::StoodDown { .. } if is_calm && has_lasted(QUIET) => self.mode = DOUBT,
            _ => {}
        }
        self.may_write(&Key::default(), now)
    }
}

#[cfg(test)]
mod tests;
