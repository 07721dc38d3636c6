//! Gives up on readers that take nothing.
//!
//! hyper stops polling a body while its reader is stuck, so the body can't time itself out. It
//! leaves a deadline with the task that polls it instead. Ending that task resets one HTTP/2
//! stream, and spares the others on the aggregator's connection.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

const SLOWEST_READER: Duration = Duration::from_secs(30);

tokio::task_local! {
    static DEADLINE: Cell<Option<Instant>>;
}

/// Says whether the current task's body has handed over data, and waits to be asked for more.
pub(super) fn wait_for_reader(waiting: bool) {
    // A body may be dropped by any task.
    DEADLINE.try_with(|cell| cell.set(waiting.then(|| Instant::now() + SLOWEST_READER))).ok();
}

/// Runs `serving` until it ends, or until its body has waited too long.
pub(super) fn while_read(serving: impl Future) -> impl Future<Output = ()> {
    let mut serving = Box::pin(serving);
    let mut timer: Option<Pin<Box<Sleep>>> = None;
    let watchful = poll_fn(move |context| {
        if serving.as_mut().poll(context).is_ready() {
            return Poll::Ready(());
        }
        let Some(deadline) = DEADLINE.with(Cell::get) else {
            return Poll::Pending;
        };
        let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        timer.as_mut().reset(deadline);
        timer.as_mut().poll(context)
    });
    DEADLINE.scope(Cell::new(None), watchful)
}

/// Runs each HTTP/2 stream in [`while_read`].
#[derive(Clone)]
pub(super) struct StreamExecutor;

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        tokio::spawn(while_read(stream));
    }
}
