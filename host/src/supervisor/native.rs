//! A handler that is an async Rust closure.

use super::{Handler, Iteration};
use crate::outcome::Outcome;

pub struct Native<F>(pub F);

impl<F, Work> Handler for Native<F>
where
    F: Fn(Iteration) -> Work + Send + Sync + 'static,
    Work: Future<Output = Outcome> + Send,
{
    type Lane = ();

    async fn iterate(&self, (): &mut (), iteration: &Iteration) -> Outcome {
        (self.0)(iteration.clone()).await
    }
}
