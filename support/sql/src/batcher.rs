//! Answers the questions of many streams together, so that they share a round trip to the server.
//!
//! No answer is stale: a batch takes only questions that were asked before it began. That also lets equal
//! questions share one answer.

use std::collections::VecDeque;
use std::sync::Mutex;

use tidemark_protocol::{Error, Failure, Result, lock};
use tokio::sync::{Semaphore, oneshot};

/// A larger batch would keep its first answers waiting, and the other connections idle.
pub const MAX_QUESTIONS: usize = 64;

/// How much of a reply that is too large is skipped to reach the replies behind it. For more, a new connection is
/// quicker.
pub const MAX_SKIPPED_BYTES: usize = 4 << 20;

/// A queue of questions of type `Q`, whose answers have type `A`.
pub struct Batcher<Q, A> {
    waiting: Mutex<VecDeque<Request<Q, A>>>,
    /// One permit for each batch that may run.
    lanes: Semaphore,
}

/// A question, and those who wait for its answer. If it is dropped unanswered, they ask again.
pub struct Request<Q, A> {
    /// What was asked.
    pub question: Q,
    askers: Vec<oneshot::Sender<Result<A>>>,
}

impl<Q, A: Clone> Request<Q, A> {
    /// Gives every request the same error.
    pub fn fail_all(requests: Vec<Self>, error: &Error) {
        for request in requests {
            request.answer(Err(error.clone()));
        }
    }

    /// Hands the answer to all who asked.
    pub fn answer(mut self, answer: Result<A>) {
        // An asker that has gone needs no answer.
        let last = self.askers.pop();
        for asker in self.askers {
            let _ = asker.send(answer.clone());
        }
        if let Some(asker) = last {
            let _ = asker.send(answer);
        }
    }
}

impl<Q, A> Default for Batcher<Q, A> {
    fn default() -> Self {
        Self::new(1)
    }
}

impl<Q, A> Batcher<Q, A> {
    /// At most `lanes` batches run at once.
    pub fn new(lanes: usize) -> Self {
        Self {
            waiting: Mutex::default(),
            lanes: Semaphore::new(lanes),
        }
    }
}

impl<Q: Clone + PartialEq, A: Clone> Batcher<Q, A> {
    /// Waits for the answer to a question. Whichever asker finds a free lane calls its own `run` for all, so
    /// every asker must pass the same one. `run` must answer at least its first request.
    pub async fn ask<F: Future<Output = ()>>(
        &self,
        question: Q,
        run: impl Fn(Vec<Request<Q, A>>) -> F,
    ) -> Result<A> {
        loop {
            let mut answer = self.enqueue(question.clone());
            // Streams that are ready at the same moment get to join the batch.
            tokio::task::yield_now().await;
            let outcome = loop {
                let lane = tokio::select! {
                    biased;
                    outcome = &mut answer => break outcome,
                    lane = self.lanes.acquire() => lane,
                };
                let batch = self.take_batch();
                if batch.is_empty() {
                    // The question is in a batch that another asker runs.
                    drop(lane);
                    break answer.await;
                }
                Box::pin(run(batch)).await;
            };
            if let Ok(answer) = outcome {
                return answer;
            }
        }
    }

    /// Like [`ask`](Self::ask), for a `load` that returns the answers in the order of its questions.
    pub async fn look_up<F: Future<Output = Result<Vec<A>>>>(
        &self,
        question: Q,
        load: impl Fn(Vec<Q>) -> F,
    ) -> Result<A> {
        let load = &load;
        let run = |requests: Vec<Request<Q, A>>| async move {
            let mut groups = vec![requests];
            while let Some(group) = groups.pop() {
                let questions = group.iter().map(|request| request.question.clone()).collect();
                match load(questions).await {
                    Ok(answers) => {
                        for (request, answer) in group.into_iter().zip(answers) {
                            request.answer(Ok(answer));
                        }
                    }
                    // One question may be the cause, and must not fail the others.
                    Err(error) if group.len() > 1 && error.failure() != Failure::Transient => {
                        groups.extend(group.into_iter().map(|request| vec![request]));
                    }
                    Err(error) => Request::fail_all(group, &error),
                }
            }
        };
        self.ask(question, run).await
    }

    fn enqueue(&self, question: Q) -> oneshot::Receiver<Result<A>> {
        let (asker, answer) = oneshot::channel();
        let mut waiting = lock(&self.waiting);
        match waiting.iter_mut().find(|request| request.question == question) {
            Some(request) => request.askers.push(asker),
            None => waiting.push_back(Request {
                question,
                askers: vec![asker],
            }),
        }
        answer
    }

    fn take_batch(&self) -> Vec<Request<Q, A>> {
        let mut waiting = lock(&self.waiting);
        waiting.retain(|request| request.askers.iter().any(|asker| !asker.is_closed()));
        let length = waiting.len().min(MAX_QUESTIONS);
        waiting.drain(..length).collect()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn questions_that_are_asked_together_share_a_batch_and_equal_ones_an_answer() {
        let (batcher, batches) = (Batcher::default(), Mutex::new(Vec::new()));
        let double = async |numbers: Vec<u32>| {
            lock(&batches).push(numbers.clone());
            Ok(numbers.iter().map(|number| number * 2).collect())
        };
        let answers = join_all([1, 2, 1].map(|number| batcher.look_up(number, double))).await;
        assert_eq!(Vec::from_iter(answers.into_iter().flatten()), [2, 4, 2]);
        assert_eq!(*lock(&batches), [[1, 2]]);
    }

    #[tokio::test]
    async fn a_question_that_comes_during_a_batch_waits_for_the_next() {
        let (batcher, clock) = (Batcher::default(), Mutex::new(0));
        let (began, has_begun) = (Semaphore::new(0), Semaphore::new(0));
        let read_clock = async |_: Vec<()>| {
            let now = *lock(&clock);
            began.add_permits(1);
            let _ = has_begun.acquire().await;
            Ok(vec![now])
        };
        let late = async {
            let _ = began.acquire().await;
            *lock(&clock) = 1;
            has_begun.add_permits(1);
            batcher.look_up((), read_clock).await
        };
        let (early, late) = tokio::join!(batcher.look_up((), read_clock), late);
        assert_eq!([early.unwrap(), late.unwrap()], [0, 1]);
    }

    #[tokio::test]
    async fn a_bad_question_fails_alone() {
        let batcher = Batcher::default();
        let refuse_zero = async |numbers: Vec<u32>| {
            if numbers.contains(&0) {
                return Err(Error::config("zero"));
            }
            Ok(numbers)
        };
        let answers = join_all([1, 0, 2].map(|number| batcher.look_up(number, refuse_zero))).await;
        let answers: Vec<_> = answers.into_iter().map(Result::ok).collect();
        assert_eq!(answers, [Some(1), None, Some(2)]);
    }

    #[tokio::test]
    async fn an_unanswered_question_is_asked_again() {
        let batcher = Batcher::default();
        let answer_first = async |mut requests: Vec<Request<u32, u32>>| {
            let first = requests.remove(0);
            let number = first.question;
            first.answer(Ok(number));
        };
        let answers = join_all([1, 2, 3].map(|number| batcher.ask(number, answer_first))).await;
        assert_eq!(Vec::from_iter(answers.into_iter().flatten()), [1, 2, 3]);
    }
}
