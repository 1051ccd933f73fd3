//! Lets many tasks share their calls to a server.
//!
//! One call runs at a time, and carries the requests that arrived during the last. So a lone request
//! goes at once, and batches grow only when the server is busy or far away.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::error::{Error, ErrorKind, Result};

/// The most requests in one call.
const BATCH: usize = 1000;
/// When a call fails, so do the requests that have waited this long for a later one. Otherwise a long
/// line would learn of a silent server only a batch at a time.
const PATIENCE: Duration = Duration::from_secs(3);

/// Its task ends when it is dropped.
pub(super) struct Batcher<Request, Answer>(mpsc::UnboundedSender<Waiter<Request, Answer>>);

struct Waiter<Request, Answer> {
    request: Request,
    since: Instant,
    reply: oneshot::Sender<Result<Answer>>,
}

impl<Request: Clone + Send + 'static, Answer: Send + 'static> Batcher<Request, Answer> {
    /// `call` answers a batch's requests in order. It may stop after the first, as when the rest
    /// would be too large, and those then lead the next batch.
    pub(super) fn spawn<Call>(call: impl Fn(Vec<Request>) -> Call + Send + 'static) -> Self
    where
        Call: Future<Output = Result<Vec<Answer>>> + Send + 'static,
    {
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(serve(receiver, call));
        Self(sender)
    }

    /// If this future is dropped before its batch has left, the request is not sent.
    pub(super) async fn ask(&self, request: Request) -> Result<Answer> {
        let (reply, answer) = oneshot::channel();
        drop(self.0.send(Waiter { request, since: Instant::now(), reply }));
        let stopped = |_| Error::new(ErrorKind::Setup, "this worker's Tokio runtime has shut down");
        answer.await.map_err(stopped)?
    }
}

async fn serve<Request: Clone, Answer, Call: Future<Output = Result<Vec<Answer>>>>(
    mut arrivals: mpsc::UnboundedReceiver<Waiter<Request, Answer>>,
    call: impl Fn(Vec<Request>) -> Call,
) {
    let (mut line, mut most) = (VecDeque::new(), BATCH);
    loop {
        if line.is_empty() {
            let Some(first) = arrivals.recv().await else { return };
            line.push_back(first);
        }
        line.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
        let wanted = std::iter::from_fn(|| line.pop_front()).filter(|it| !it.reply.is_closed());
        let mut batch: VecDeque<_> = wanted.take(most).collect();
        if batch.is_empty() {
            continue;
        }
        match call(batch.iter().map(|waiter| waiter.request.clone()).collect()).await {
            Ok(answers) => {
                // Large requests would otherwise be offered a thousand at a time, for one to be taken.
                let fits = if answers.len() < batch.len() { answers.len() } else { most };
                most = (2 * fits).clamp(1, BATCH);
                for (waiter, answer) in batch.drain(..answers.len()).zip(answers) {
                    drop(waiter.reply.send(Ok(answer)));
                }
                batch.into_iter().rev().for_each(|waiter| line.push_front(waiter));
            }
            Err(error) => {
                let overdue = line.partition_point(|waiter| waiter.since.elapsed() >= PATIENCE);
                for waiter in batch.into_iter().chain(line.drain(..overdue)) {
                    drop(waiter.reply.send(Err(error.share())));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::future::join_all;
    use parking_lot::Mutex;

    use super::*;

    /// Asks for the numbers below `requests` at once, of a server that takes 3 s to answer a batch's
    /// first `fit`, or to fail if that is 0. Returns the answers, and the size of each batch.
    async fn run(requests: usize, fit: usize) -> (Vec<Option<usize>>, Vec<usize>) {
        let sizes = Arc::new(Mutex::new(Vec::new()));
        let seen = sizes.clone();
        let batcher = Batcher::spawn(move |batch: Vec<usize>| {
            seen.lock().push(batch.len());
            async move {
                tokio::time::sleep(PATIENCE).await;
                let answers = (fit > 0).then(|| batch.into_iter().take(fit).collect());
                answers.ok_or_else(|| Error::invalid("silent"))
            }
        });
        let all = join_all((0..requests).map(|request| batcher.ask(request)));
        let answers = tokio::task::unconstrained(all).await;
        (answers.into_iter().map(Result::ok).collect(), sizes.lock().clone())
    }

    #[tokio::test(start_paused = true)]
    async fn each_request_gets_its_own_answer_from_batches_that_suit_the_server() {
        let own = |requests| (0..requests).map(Some).collect::<Vec<_>>();
        assert_eq!(run(1, BATCH).await, (own(1), vec![1]));
        assert_eq!(run(2500, BATCH).await, (own(2500), vec![1000, 1000, 500]));
        assert_eq!(run(10, 2).await, (own(10), vec![10, 4, 4, 4, 2]));
        assert_eq!(run(2500, 0).await, (vec![None; 2500], vec![1000]));
    }
}
