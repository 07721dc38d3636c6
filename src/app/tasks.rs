//! The one supervised set of tasks: if any of them dies, so does the process.

use std::collections::HashMap;
use std::convert::Infallible;

use anyhow::anyhow;
use futures_util::FutureExt;
use tokio::task::{Id, JoinSet};

#[derive(Default)]
pub struct Tasks {
    running: JoinSet<anyhow::Result<()>>,
    /// With whether a shutdown waits for it.
    names: HashMap<Id, (&'static str, bool)>,
}

impl Tasks {
    /// A task that runs until the process ends.
    pub fn endless(
        &mut self,
        name: &'static str,
        task: impl Future<Output = Infallible> + Send + 'static,
    ) {
        self.fallible(name, async { match task.await {} });
    }

    /// A task that ends only to end the process with its error.
    pub fn fallible(
        &mut self,
        name: &'static str,
        task: impl Future<Output = anyhow::Error> + Send + 'static,
    ) {
        let id = self.running.spawn(async { Err(task.await) }).id();
        self.names.insert(id, (name, false));
    }

    /// A task that winds down when it is told to, and is waited for.
    pub fn graceful(
        &mut self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let id = self.running.spawn(task.map(Ok)).id();
        self.names.insert(id, (name, true));
    }

    /// Returns once all graceful tasks have ended, or any task has failed.
    pub async fn supervise(&mut self) -> anyhow::Result<()> {
        while self.names.values().any(|(_, graceful)| *graceful) {
            match self.running.join_next_with_id().await {
                Some(Ok((id, outcome))) => {
                    outcome?;
                    self.names.remove(&id);
                }
                Some(Err(death)) => {
                    return Err(anyhow!("the task {:?} died: {death}", self.names[&death.id()].0));
                }
                None => break,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
#[tokio::test]
async fn a_task_that_dies_ends_the_rest() {
    let mut tasks = Tasks::default();
    tasks.graceful("server", std::future::pending());
    tasks.endless("doomed", async { panic!("on purpose") });
    assert!(tasks.supervise().await.unwrap_err().to_string().contains("\"doomed\" died"));
}
