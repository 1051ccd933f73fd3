//! What an operator does to jobs, one at a time or by filter: run them now, move them and cancel them.
