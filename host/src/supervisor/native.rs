//! A handler that is an async Rust closure.

use std::sync::Arc;

use super::handler::Handler;
use super::iteration::Iteration;
use crate::config::LoopSettings;
use crate::outcome::Outcome;

pub struct Native<F> {
    pub settings: Arc<LoopSettings>,
    pub closure: F,
}

impl<F, Work> Handler for Native<F>
where
    F: Fn(Iteration) -> Work + Send + Sync + 'static,
    Work: Future<Output = Outcome> + Send,
{
    type Kept = ();

    fn settings(&self) -> &Arc<LoopSettings> {
        &self.settings
    }

    async fn iterate(&self, (): &mut (), iteration: &Iteration) -> Outcome {
        (self.closure)(iteration.clone()).await
    }
}
