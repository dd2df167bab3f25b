//! Contexts, a page and a pool against their shadow models, on seeded programs.

use crate::support::models::{contexts, page, pool};
use crate::support::tape::run_seeded;

#[test]
fn contexts_behave_like_their_model() {
    run_seeded(64, 2400, contexts::follow);
}

#[test]
fn a_page_behaves_like_its_model() {
    run_seeded(96, 2800, page::follow);
}

#[test]
fn a_pool_behaves_like_its_model() {
    run_seeded(64, 640, pool::follow);
}
