//! Response bodies: whole, or fed by a task.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use tokio::sync::mpsc;

use super::patience::wait_for_reader;

/// hyper buffers a frame of any size, so only small ones show whether the reader keeps up.
const LARGEST_FRAME: usize = 128 << 10;

#[derive(Default)]
pub struct Body {
    unsent: Bytes,
    /// `None` in the channel is the proper end. Without it, the response is aborted.
    stream: Option<mpsc::Receiver<Option<Bytes>>>,
    guards: Option<Box<dyn Any + Send>>,
}

/// The other side stopped reading, or stopped writing before the end.
#[derive(Debug, thiserror::Error)]
#[error("the response was abandoned")]
pub struct Gone;

pub struct BodySender(mpsc::Sender<Option<Bytes>>);

impl Body {
    /// A body that queues one chunk at a time, so a slow reader slows its writer.
    pub fn channel() -> (BodySender, Self) {
        let (sender, stream) = mpsc::channel(1);
        let mut body = Self::default();
        body.stream = Some(stream);
        (BodySender(sender), body)
    }

    /// Keeps `guard` until the body has been sent or abandoned.
    pub fn holding(mut self, guard: impl Any + Send) -> Self {
        self.guards = Some(Box::new((guard, self.guards.take())));
        self
    }

    fn poll_data(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Bytes, Gone>>> {
        while self.unsent.is_empty() {
            let Some(stream) = &mut self.stream else {
                return Poll::Ready(None);
            };
            match ready!(stream.poll_recv(context)).ok_or(Gone)? {
                Some(chunk) => self.unsent = chunk,
                None => self.stream = None,
            }
        }
        Poll::Ready(Some(Ok(self.unsent.split_to(self.unsent.len().min(LARGEST_FRAME)))))
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        wait_for_reader(false);
    }
}

impl<T: Into<Bytes>> From<T> for Body {
    fn from(whole: T) -> Self {
        Self { unsent: whole.into(), stream: None, guards: None }
    }
}

impl BodySender {
    pub async fn send(&self, chunk: impl Into<Bytes>) -> Result<(), Gone> {
        self.0.send(Some(chunk.into())).await.map_err(|_| Gone)
    }

    pub async fn finish(self) -> Result<(), Gone> {
        self.0.send(None).await.map_err(|_| Gone)
    }

    pub async fn reader_left(&self) {
        self.0.closed().await;
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Gone;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Gone>>> {
        let data = self.poll_data(context);
        wait_for_reader(data.is_ready());
        data.map_ok(Frame::data)
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_none() && self.unsent.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        match self.stream {
            Some(_) => SizeHint::default(),
            None => SizeHint::with_exact(self.unsent.len() as u64),
        }
    }
}
