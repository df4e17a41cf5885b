//! Draws a script from a seed.

use std::{ops::Range, time::Duration};

use fastrand::Rng;

use crate::script::*;

impl Script {
    pub fn random(seed: u64) -> Self {
        let mut dice = Dice(Rng::with_seed(seed));
        // Few kinds of step in each script make for long runs of one kind.
        let kinds: Vec<u8> = (0..Dice::DISTURBANCES).filter(|_| dice.one_in(3)).collect();
        let ids = dice.pick(&[0..1, 0..3, 1..3, 2..3]);
        let steps = (0..80).map(|_| dice.step(&kinds, ids.clone())).collect();
        Self { seed, lag: dice.one_in(4).then_some(REPLICA_LAG), stack: dice.stack(), steps }
    }
}

struct Dice(Rng);

impl Dice {
    const DISTURBANCES: u8 = 11;

    fn one_in(&mut self, chances: u8) -> bool {
        self.0.u8(..chances) == 0
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.0.usize(..options.len())].clone()
    }

    fn millis(&mut self, options: &[u64]) -> Duration {
        Duration::from_millis(self.pick(options))
    }

    fn stack(&mut self) -> Vec<Part> {
        let length = self.0.usize(1..=5);
        let mut stack = Vec::new();
        for place in 0..=length {
            while self.one_in(3) {
                stack.push(Part::Between(self.middleware()));
            }
            if place < length {
                stack.push(Part::Layer(self.layer()));
            }
        }
        stack
    }

    fn layer(&mut self) -> Layer {
        let soft_timeout = self.one_in(3).then(|| self.millis(&[0, 50]));
        let bound = Bound {
            per_second: self.pick(&[2, 10, 1000]),
            concurrency: self.pick(&[2, 1000]),
            breaker: self.one_in(3),
            fallback: self.one_in(3),
        };
        match self.0.u8(..6) {
            0 => Layer::Gate,
            1 => Layer::Ttl { soft_timeout },
            2 => Layer::Negative,
            3 => Layer::Coalesce,
            4 => Layer::Limit(bound),
            _ => Layer::Preset {
                gate: self.one_in(3),
                soft_timeout,
                bound: self.one_in(3).then_some(bound),
            },
        }
    }

    fn middleware(&mut self) -> Middleware {
        match self.0.u8(..5) {
            0 => Middleware::Timeout(self.millis(&[250, 3000])),
            1 => Middleware::Retry,
            2 => Middleware::Buffer,
            3 => Middleware::Mark,
            _ => Middleware::Stall(self.millis(&[5, 40])),
        }
    }

    fn step(&mut self, kinds: &[u8], ids: Range<Id>) -> Step {
        const SPANS: [u64; 10] = [1, 3, 10, 45, 110, 290, 450, 850, 1300, 2100];
        let (id, which) = (self.0.u64(ids), self.0.usize(..4));
        match self.0.u8(..20) {
            0..8 => Step::Call(self.ask(id), self.plan()),
            8..10 => Step::Yield(self.pick(&[1, 2, 5])),
            10..14 => Step::Sleep(self.millis(&SPANS)),
            14 => Step::Jump(self.millis(&SPANS)),
            15 => Step::Release(which),
            16 => Step::Cancel(which),
            _ if kinds.is_empty() => Step::Yield(1),
            _ => match self.pick(kinds) {
                0 => Step::Create(id),
                1 => self.pick(&[Step::Create(id), Step::Delete(id)]),
                2 | 3 => Step::Invalidate(id),
                4 => Step::InvalidateTag(tag_of(id)),
                5 => Step::Expire(id),
                6 => Step::ExpireTag(tag_of(id)),
                7 => Step::Clear,
                8 => Step::RebuildGate,
                9 => Step::Call(Ask { manner: Manner::Write, ..Ask::plain(id) }, self.plan()),
                _ => self.pick(&[
                    Step::OpenGuard(id),
                    Step::OpenGuard(id),
                    Step::CloseGuard(which),
                    Step::DropGuard(which),
                ]),
            },
        }
    }

    fn ask(&mut self, id: Id) -> Ask {
        let manner = match self.0.u8(..16) {
            0 => Manner::SignedIn,
            1..6 => Manner::Observed,
            _ => Manner::Read,
        };
        Ask { id, manner, tenant: self.one_in(8).into(), agent: self.one_in(3).into() }
    }

    fn plan(&mut self) -> Plan {
        let pace = match self.0.u8(..8) {
            0..2 => Pace::Instant,
            2..7 => Pace::Takes(self.millis(&[2, 20, 100, 400, 1500])),
            _ => Pace::Held,
        };
        let ending = match self.0.u8(..20) {
            0 => Ending::Panic,
            1 => Ending::Private,
            2..4 => Ending::Error,
            4..6 => Ending::Failure,
            6..8 => Ending::AnswerByAgent,
            _ => Ending::Answer,
        };
        Plan { pace, ending }
    }
}
