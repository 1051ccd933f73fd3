"""Runs handlers for `forebay work --pipe`, which keeps the leases and records the outcomes."""
