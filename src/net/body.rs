//! Response bodies: whole, or fed by a task.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use tokio::sync::mpsc;

/// A reader that takes nothing for this long is given up.
const SLOWEST_READER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Body {
    whole: Bytes,
    /// `None` in the channel is the proper end. Without it, the response is aborted.
    stream: Option<mpsc::Receiver<Option<Bytes>>>,
    _guard: Option<Box<dyn Any + Send>>,
}

/// The other side stopped reading, or stopped writing before the end.
#[derive(Debug, thiserror::Error)]
#[error("the response was abandoned")]
pub struct Gone;

pub struct BodySender(mpsc::Sender<Option<Bytes>>);

impl Body {
    /// A body that holds one chunk at a time, so a slow reader slows its writer.
    pub fn channel() -> (BodySender, Self) {
        let (sender, stream) = mpsc::channel(1);
        (BodySender(sender), Self { stream: Some(stream), ..Self::default() })
    }

    /// Keeps `guard` until the body has been sent or abandoned.
    pub(super) fn holding(self, guard: impl Any + Send) -> Self {
        Self { _guard: Some(Box::new(guard)), ..self }
    }
}

impl<T: Into<Bytes>> From<T> for Body {
    fn from(whole: T) -> Self {
        Self { whole: whole.into(), stream: None, _guard: None }
    }
}

impl BodySender {
    pub async fn send(&self, chunk: impl Into<Bytes>) -> Result<(), Gone> {
        self.0.send_timeout(Some(chunk.into()), SLOWEST_READER).await.map_err(|_| Gone)
    }

    pub async fn finish(self) -> Result<(), Gone> {
        self.0.send_timeout(None, SLOWEST_READER).await.map_err(|_| Gone)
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
        let chunk = match &mut self.stream {
            Some(stream) => stream.poll_recv(context).map(|chunk| chunk.ok_or(Gone).transpose()),
            None => Poll::Ready(
                Some(std::mem::take(&mut self.whole)).filter(|whole| !whole.is_empty()).map(Ok),
            ),
        };
        chunk.map_ok(Frame::data)
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_none() && self.whole.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        match self.stream {
            Some(_) => SizeHint::default(),
            None => SizeHint::with_exact(self.whole.len() as u64),
        }
    }
}
