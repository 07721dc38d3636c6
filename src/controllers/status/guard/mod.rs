//! Notices a write fight and keeps us out of it. No I/O: time is an argument.
//!
//! A default Karmada install answers each status write by putting back the sum of the member
//! clusters' quotas. Its webhook can cause the same sight, but then a binding changes to match. So
//! a suspect write counts only if it is still unexplained a moment later, and while there is doubt,
//! all quotas together get only a few writes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::ledger::{Key, Resources, StoredStatus};

/// How long a binding gets to explain a suspect write, and an ordinary write of ours must last.
const SETTLE: Duration = Duration::from_secs(1);
/// How long a write must last where a rival seems to have been. It may be a busy one.
const PROOF: Duration = Duration::from_secs(8);
/// An overwrite later than this after our write isn't an answer to it.
const ANSWER_WINDOW: Duration = Duration::from_secs(10);
const STRIKE_LIFE: Duration = Duration::from_secs(60);
const STRIKES_TO_STAND_DOWN: usize = 5;
/// Nothing else restores a nonzero member sum, and if it is too high it passes for a reservation,
/// so there will be few writes to learn from.
const STRIKES_FOR_MEMBER_SUM: usize = 3;
const PROBE_PERIOD: Duration = Duration::from_secs(5 * 60);
/// By [`Risk`]. With the writes in flight when doubt begins, they stay below 20.
const RATIONS: [u8; 3] = [4, 4, 7];
const DOUBT: Mode = Mode::Doubting { rations: RATIONS };

/// A quota's `overallUsed` and its computed usage, by key.
pub struct Reading {
    pub stored: Resources,
    pub computed: Resources,
    /// Whether its status is just what a default Karmada install would leave.
    pub looks_reset: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Turn {
    Proceed,
    Wait(Duration),
    /// This quota was the last straw.
    StoodDown,
}

/// What a write goes over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Risk {
    Ordinary,
    Reset,
    /// An overwrite that we have seen happen.
    Repair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Trusting,
    Doubting { rations: [u8; 3] },
    StoodDown { next_probe: Instant },
}

/// Our run of writes to one quota that nobody has undone.
struct Attempt {
    replaced: Resources,
    written: Resources,
    first: Instant,
    last: Instant,
    /// Of the run's first write.
    risk: Risk,
    /// The ration that its last write used up.
    spent: Option<Risk>,
}

struct Suspect {
    value: Resources,
    seen: Instant,
    restores_member_sum: bool,
}

pub struct Guard {
    mode: Mode,
    /// Whether an ordinary write has lasted, with no overwrite since.
    ordinary_writes_last: bool,
    /// Whether we were trusting, with no overwrite since.
    had_trust: bool,
    attempts: HashMap<Key, Attempt>,
    suspects: HashMap<Key, Suspect>,
    /// When each quota was found to be overwritten, until it is repaired.
    overwritten: HashMap<Key, Instant>,
    last_overwrite: Option<Instant>,
    strikes: Vec<Instant>,
    held_back: HashMap<Key, Risk>,
}

impl Default for Guard {
    fn default() -> Self {
        Self {
            mode: DOUBT,
            ordinary_writes_last: false,
            had_trust: false,
            attempts: HashMap::new(),
            suspects: HashMap::new(),
            overwritten: HashMap::new(),
            last_overwrite: None,
            strikes: Vec::new(),
            held_back: HashMap::new(),
        }
    }
}

impl Guard {
    pub fn has_stood_down(&self) -> bool {
        matches!(self.mode, Mode::StoodDown { .. })
    }

    pub fn holds_back(&self) -> bool {
        !self.held_back.is_empty() || self.has_stood_down()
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
        (self.last_overwrite, self.ordinary_writes_last, self.had_trust) =
            (Some(now), false, false);
        // One overwrite may be an accident. An overwritten repair is not.
        let strikes = match self.attempts.remove(key) {
            Some(_) if restores_member_sum => STRIKES_FOR_MEMBER_SUM,
            Some(attempt) => (attempt.risk == Risk::Repair).into(),
            None => 0,
        };
        self.strikes.extend(std::iter::repeat_n(now, strikes));
        if self.has_stood_down() || self.strikes.len() < STRIKES_TO_STAND_DOWN {
            return Turn::Proceed;
        }
        self.mode = Mode::StoodDown { next_probe: now + PROBE_PERIOD };
        self.attempts.clear();
        Turn::StoodDown
    }

    /// Whether the quota may be written now. If not, [`Guard::review`] says when.
    pub fn may_write(&mut self, key: &Key, reading: &Reading, now: Instant) -> bool {
        let risk = self.risk_of(key, reading);
        let allowed = self.allows(key, risk, now);
        if !allowed {
            self.held_back.insert(key.clone(), risk);
        }
        allowed
    }

    fn risk_of(&self, key: &Key, reading: &Reading) -> Risk {
        match reading.looks_reset {
            _ if self.overwritten.contains_key(key) => Risk::Repair,
            true => Risk::Reset,
            false => Risk::Ordinary,
        }
    }

    fn allows(&self, key: &Key, risk: Risk, now: Instant) -> bool {
        match self.mode {
            Mode::Trusting => true,
            Mode::Doubting { rations } => self.is_free(key, risk) || rations[risk as usize] > 0,
            Mode::StoodDown { next_probe } => now >= next_probe,
        }
    }

    /// Whether a write needs no ration while there is doubt.
    fn is_free(&self, key: &Key, risk: Risk) -> bool {
        let follows_a_standing_write = self.attempts.contains_key(key) && self.strikes.is_empty();
        risk == Risk::Ordinary
            && self.suspects.is_empty()
            && (self.ordinary_writes_last || follows_a_standing_write)
    }

    /// Books a write of `written`, if one is allowed.
    pub fn begin_write(
        &mut self,
        key: &Key,
        reading: Reading,
        written: Resources,
        now: Instant,
    ) -> bool {
        if !self.may_write(key, &reading, now) {
            return false;
        }
        let risk = self.risk_of(key, &reading);
        let is_free = self.is_free(key, risk);
        let spent = match &mut self.mode {
            Mode::Doubting { rations } if !is_free => {
                rations[risk as usize] -= 1;
                Some(risk)
            }
            Mode::StoodDown { next_probe } => {
                *next_probe = now + PROBE_PERIOD;
                Some(risk)
            }
            _ => None,
        };
        self.overwritten.remove(key);
        let (first, risk) =
            self.attempts.get(key).map_or((now, risk), |attempt| (attempt.first, attempt.risk));
        self.attempts.insert(
            key.clone(),
            Attempt { replaced: reading.stored, written, first, last: now, risk, spent },
        );
        true
    }

    /// A write that wasn't stored shows nothing, and costs nothing.
    pub fn write_failed(&mut self, key: &Key) {
        let Some(Attempt { spent: Some(risk), last, .. }) = self.attempts.remove(key) else {
            return;
        };
        if risk == Risk::Repair {
            self.overwritten.insert(key.clone(), last);
        }
        match &mut self.mode {
            Mode::Doubting { rations } => rations[risk as usize] += 1,
            Mode::StoodDown { next_probe } => *next_probe = last + ANSWER_WINDOW,
            Mode::Trusting => {}
        }
    }

    pub fn forget(&mut self, key: &Key) {
        self.suspects.remove(key);
        self.overwritten.remove(key);
    }

    /// Lets time pass. Returns the quotas that were held back and should try again.
    pub fn review(&mut self, now: Instant) -> Vec<Key> {
        self.strikes.retain(|strike| now < *strike + STRIKE_LIFE);
        self.overwritten.retain(|_, found| now < *found + STRIKE_LIFE);
        // A quota that is backing off isn't judged, and mustn't keep all others in doubt.
        self.suspects.retain(|_, suspect| now < suspect.seen + ANSWER_WINDOW);
        self.attempts.retain(|key, attempt| {
            now < attempt.last + ANSWER_WINDOW || self.suspects.contains_key(key)
        });
        let is_answered = self.suspects.keys().any(|key| self.attempts.contains_key(key));
        let is_calm_for =
            |time| !is_answered && self.last_overwrite.is_none_or(|last| now >= last + time);
        let lasted =
            |time| self.attempts.values().filter(move |attempt| now >= attempt.first + time);
        let has_proof = is_calm_for(PROOF)
            && lasted(PROOF).any(|attempt| attempt.risk != Risk::Ordinary || self.has_stood_down());
        // A rival that is at work answers each repair well within twice this time.
        self.ordinary_writes_last |=
            is_calm_for(2 * SETTLE) && self.strikes.is_empty() && lasted(SETTLE).next().is_some();

        let is_false_alarm = self.had_trust && self.suspects.is_empty();
        let is_calm = self.suspects.is_empty() && is_calm_for(PROOF);
        if has_proof || is_false_alarm {
            (self.mode, self.had_trust) = (Mode::Trusting, true);
        } else if let (Mode::Doubting { rations }, true) = (&mut self.mode, is_calm) {
            // A ration is renewed once no write is left that could end the doubt for its kind.
            for risk in [Risk::Ordinary, Risk::Reset, Risk::Repair] {
                if self.attempts.values().all(|attempt| attempt.risk != risk) {
                    rations[risk as usize] = RATIONS[risk as usize];
                }
            }
        }
        let mut held_back = std::mem::take(&mut self.held_back);
        let released = held_back
            .extract_if(|key, risk| self.allows(key, *risk, now))
            .map(|(key, _)| key)
            .collect();
        self.held_back = held_back;
        released
    }
}

#[cfg(test)]
mod tests;
