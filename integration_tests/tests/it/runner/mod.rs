//! The `tidemark` runner.
