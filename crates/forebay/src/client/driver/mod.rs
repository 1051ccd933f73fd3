//! The seam through which any Postgres driver can run a statement.
